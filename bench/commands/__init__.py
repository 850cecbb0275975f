"""How long a person waits for each command, on a small cluster and on a large one."""
