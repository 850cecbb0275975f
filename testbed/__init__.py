"""Real cgroups, databases, load and clusters, each made for one run and removed after it."""
