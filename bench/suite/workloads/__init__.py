"""The servers of the scenarios, their data, and what clients ask of them."""
