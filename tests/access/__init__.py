"""What a team can see and do with rights in its own namespace alone."""
