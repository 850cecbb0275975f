"""A node that teams and other pods share: `python -m bench.shared_node`."""
