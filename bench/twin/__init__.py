"""Benchmarks of the twin: its speed, its likeness to a real kernel, and what can be won in it."""
