"""The server under a large simulated cluster, beside a server that only parses."""
