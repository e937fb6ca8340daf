"""Arrays in, frozen dataclasses out. Nothing here knows xarray or dask."""
