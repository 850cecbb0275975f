"""What the agent shows of its work: metrics, live state, the audit log, history and traces."""
