"""What a tick comes to, by pod and class."""
