"""A package, so that its control plane is shared by these tests and ends with them."""
