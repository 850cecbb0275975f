"""The Kubernetes client that the agent, the operator and the CLI share."""
