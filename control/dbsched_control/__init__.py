"""From a snapshot of a node to a plan for it. The agent and the twin both run this code."""
