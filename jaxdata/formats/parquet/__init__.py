"""Parquet shards. Only `files` imports pyarrow, which is an extra."""
