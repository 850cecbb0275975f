"""Measures the managed pods, and never writes."""
