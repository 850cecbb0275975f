"""The statement sensor: its eBPF program, and the calls that load and read it."""
