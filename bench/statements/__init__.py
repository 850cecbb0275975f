"""One role and one pool, with no rules: `python -m bench.statements`."""
