"""Dask support. It is imported only when a Dask collection or a scheduler is given."""
