"""Milvus and ClickHouse on the real kernel."""
