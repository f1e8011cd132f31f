"""What the agent costs on a full node, and whether other processes add to it."""
