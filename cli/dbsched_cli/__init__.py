"""The `dbsched` command."""
