"""Users' tables: files, units and dates; their readings; samples of them; Dask."""
