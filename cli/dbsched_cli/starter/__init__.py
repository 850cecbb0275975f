"""`dbsched init`: recognises the databases in a cluster, and writes a first policy for them."""
