"""`dbsched doctor`: `facts` reads the cluster, and the other modules judge what it read."""
