"""How long the Run page of a large run takes to load. The cluster is simulated."""
