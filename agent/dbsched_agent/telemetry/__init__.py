"""What the agent tells people and the operator."""
