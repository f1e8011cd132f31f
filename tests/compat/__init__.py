"""Fresh installs, and other versions of Ray, protobuf and Python: `make test-compat`."""
