"""The history of what nodes and workers use, from which their timelines come."""
