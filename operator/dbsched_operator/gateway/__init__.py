"""Lets a team read what agents know of its own pods. `dbsched_api.gateway` has the protocol."""
