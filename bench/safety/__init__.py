"""How soon a node is restored, and whether the agent keeps time on a crowded one."""
