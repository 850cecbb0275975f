"""The learning rules: one a file. Equations are numbered as in the paper."""
