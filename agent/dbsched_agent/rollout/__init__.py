"""The node's part in a rollout: which revision is in force, and the evidence about it."""
