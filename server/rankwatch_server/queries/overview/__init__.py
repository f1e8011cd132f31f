"""The cluster and its nodes at a glance. It reads only what the server holds, and asks nobody."""
