"""Tell what is in memory, and load the small parts of an object that is not."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse


def in_memory(source: object) -> bool:
    """Tell a numpy or scipy matrix from one on disk or in dask."""
    return isinstance(source, np.ndarray) or sparse.issparse(source)


def is_dask(source: object) -> bool:
    """Tell a dask array, without the cost of importing dask."""
    return "dask.array" in sys.modules and isinstance(source, sys.modules["dask.array"].Array)


def loaded(value: Any) -> Any:
    """Return an element of an AnnData in memory."""
    if hasattr(type(value), "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {key: loaded(each) for key, each in value.items()}
    return value.compute() if is_dask(value) else value


def load_annotations(adata: AnnData) -> None:
    """Load the tables and results of a lazily read object, in place. Matrices and graphs stay where they are."""
    if isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame):
        return
    obsm = {key: value if is_dask(value) else loaded(value) for key, value in adata.obsm.items()}
    parts = {name: loaded(getattr(adata, name)) for name in ("obs", "var", "varm", "uns")}
    # The tables of `obsm` and `varm` are checked against the names, which may only now be read.
    adata.obs, adata.var = parts["obs"], parts["var"]
    adata.obsm, adata.varm, adata.uns = obsm, parts["varm"], parts["uns"]
