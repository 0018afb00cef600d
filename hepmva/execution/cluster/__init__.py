"""Task execution on Dask. This package is imported only when a command is given a cluster."""
