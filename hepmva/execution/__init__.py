"""Where tasks run: Dask clusters, shards, batch systems and grid sites."""
