"""A simulated node, on which policies are trained and compared. It needs no torch."""
