"""What happened between two ticks, in amounts that add up."""
