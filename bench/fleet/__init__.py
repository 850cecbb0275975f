"""The real operator and the real API server, under a fleet of simulated agents."""
