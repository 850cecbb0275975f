"""What watching PostgreSQL costs it, and how near the latency estimate comes."""
