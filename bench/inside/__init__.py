"""What dbsched does inside one real PostgreSQL, against the kernel alone."""
