"""Workers as tasks on a Dask cluster."""
