"""Keeps, for each pod, what its time went on and who had the CPU or the lock."""
