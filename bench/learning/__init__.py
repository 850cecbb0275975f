"""What training costs, and what it gives."""
