"""What the kernel shows of a node: its pods, their cgroups and their threads."""
