"""The node agent: it senses, decides, writes and restores."""
