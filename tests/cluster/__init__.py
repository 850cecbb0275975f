"""A package, so that the cluster is shared by these tests and ends with them."""
