"""The HTTP side: the dashboard, a health route, and metrics for Prometheus."""
