"""The demo and the benchmarks, and the rig that they share with the tests."""
