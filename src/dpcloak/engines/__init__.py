"""Files, snapshots and DuckDB. The only code that opens private data."""
