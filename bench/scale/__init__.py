"""What the real agent costs on a large node, and whether it forgets what has gone."""
