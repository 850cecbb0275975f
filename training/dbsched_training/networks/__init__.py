"""The networks: one layer a file. Equations are numbered as in the paper."""
