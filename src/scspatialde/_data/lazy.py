"""Tell what is in memory, and let functions work on a lazily read object as on any other."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import wraps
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


def accepts_lazy[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a function on a twin of its first argument with the tables in memory, and hand back what it stores.

    The user's tables stay lazy. That is also what stops anndata from saving over the store that the matrix is in.
    """
    first = next(iter(inspect.signature(function).parameters))

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Result:
        adata: Any = args[0] if args else kwargs.get(first)
        if not (isinstance(adata, AnnData) and _has_lazy_table(adata.obs, adata.var, adata.varm, adata.uns)):
            return function(*args, **kwargs)
        twin, call = _twin(adata), inspect.signature(function).bind(*args, **kwargs)
        obs, varm, uns = twin.obs.copy(), dict(twin.varm), dict(twin.uns)
        call.arguments[first] = twin
        result = function(*call.args, **call.kwargs)
        for name, column in twin.obs.items():
            if not column.equals(obs.get(name)):
                adata.obs[name] = column.array
        for slot, before in (("varm", varm), ("uns", uns)):
            for key in before.keys() - getattr(twin, slot).keys():
                del getattr(adata, slot)[key]
            for key, value in getattr(twin, slot).items():
                if value is not before.get(key):
                    getattr(adata, slot)[key] = _indexed(value, adata.var_names) if slot == "varm" else value
        return result

    return run


def _has_lazy_table(*values: object) -> bool:
    return any(
        type(value).__name__ == "Dataset2D" or (isinstance(value, Mapping) and _has_lazy_table(*value.values()))
        for value in values
    )


def _twin(adata: AnnData) -> AnnData:
    """Share the matrices and graphs, and load the rest."""
    obs, var = loaded(adata.obs), loaded(adata.var)
    return AnnData(
        adata.X,
        obs=obs,
        var=var,
        uns=loaded(adata.uns),
        obsm={key: each if is_dask(each) else _indexed(loaded(each), obs.index) for key, each in adata.obsm.items()},
        varm={key: _indexed(loaded(each), var.index) for key, each in adata.varm.items()},
        layers={key: each for key, each in adata.layers.items() if key is not None},
        obsp=dict(adata.obsp),
        raw=None if adata.raw is None else {"X": adata.raw.X, "var": loaded(adata.raw.var)},
    )


def _indexed(value: Any, names: pd.Index) -> Any:
    """Give a table its axis' names. An object that was read without them has stand-ins."""
    return value.set_axis(names) if isinstance(value, pd.DataFrame) else value
