"""`dbsched report`: gathers a history, judges each database by it, and draws one page."""
