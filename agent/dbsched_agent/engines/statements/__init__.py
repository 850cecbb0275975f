"""Scheduling by statement, for any server that the statement sensor can follow."""
