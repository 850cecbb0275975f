"""Where the agent learns what it should do: files, or the API server."""
