"""Numerics on plain arrays: nothing here knows of anndata, pandas or matplotlib."""
