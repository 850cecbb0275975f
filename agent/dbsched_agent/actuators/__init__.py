"""Changes to cgroups and threads, and their undoing. Nothing here imports more than it must."""
