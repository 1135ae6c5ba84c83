"""Where jobs run: on threads, or on a Dask cluster."""
