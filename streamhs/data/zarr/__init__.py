"""Reading and writing zarr stores."""
