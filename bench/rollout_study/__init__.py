"""How often the canary analysis is right: `python -m bench.rollout_study --help`."""
