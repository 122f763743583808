"""Writing unspool logs from a running agent, and steering that agent."""
