"""The agent's files, rebuilt from what its log says of them. No file of this machine is read."""
