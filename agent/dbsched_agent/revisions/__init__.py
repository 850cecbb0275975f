"""The revisions that a node holds, each with its own controller."""
