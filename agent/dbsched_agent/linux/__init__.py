"""Thin wrappers over cgroupfs, procfs and system calls."""
