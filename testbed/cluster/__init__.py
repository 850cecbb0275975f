"""Real Kubernetes for tests and benchmarks, with no Docker and no image registry."""
