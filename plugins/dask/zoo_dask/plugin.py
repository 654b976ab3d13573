"""What zoo-dask offers to the registry."""
