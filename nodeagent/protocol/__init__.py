"""What the spooler and the agents agree on: the only part of the agent that it imports."""
