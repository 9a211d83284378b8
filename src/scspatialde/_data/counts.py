"""Read and check the counts and the size factors."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.counts import cell_totals
from .._core.types import Bools, Floats
from .labels import read_column
from .options import suggest


class Counts(NamedTuple):
    """Raw counts. The matrix may share memory with the user's, so it is never written to."""

    matrix: sparse.csr_array
    totals: Floats


def read_counts(adata: AnnData, layer: str | None) -> Counts:
    """Return ``X`` or a layer by rows, with sorted indices, or refuse what is not counts."""
    layers = [name for name in adata.layers if name is not None]
    if layer is not None and layer not in layers:
        raise KeyError(f"No layer {layer!r} in `adata.layers`. {suggest(layer, layers)}")
    source = adata.X if layer is None else adata.layers[layer]
    name = "`adata.X`" if layer is None else f"Layer {layer!r}"
    if source is None:
        raise ValueError(f"{name} is empty. {_where_counts_are(adata, layers)}")
    if not in_memory(source):
        raise TypeError(f"{name} is not in memory ({type(source).__name__}). Load it with `adata.to_memory()`.")

    matrix = _by_rows(source)
    totals, are_counts = cell_totals(matrix)
    if not are_counts:
        raise ValueError(f"{name} {_describe_fault(matrix.data)}. {_where_counts_are(adata, layers)}")
    if not totals.any():
        raise ValueError(f"{name} holds only zeros. {_where_counts_are(adata, layers)}")
    return Counts(matrix, totals)


def read_size_factors(adata: AnnData, key: str, needed: Bools) -> Floats:
    """Return a column of ``obs`` that must be positive for the ``needed`` cells."""
    column = read_column(adata, key, "size_factor_key")
    if not pd.api.types.is_numeric_dtype(column):
        raise TypeError(f"`size_factor_key={key!r}` must name a numeric column, not one of type {column.dtype}.")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    if n_wrong := (needed & ~(np.isfinite(values) & (values > 0))).sum():
        raise ValueError(
            f"`obs[{key!r}]` is missing, infinite, zero or negative for {n_wrong} cells. Give size factors on the "
            "linear scale, not their logs, and leave out cells that have none with `mask_obs`."
        )
    return values


def check_gene_names(adata: AnnData) -> None:
    """Refuse repeated gene names, which would make the table ambiguous."""
    if not adata.var_names.is_unique:
        repeated = adata.var_names[adata.var_names.duplicated()].unique()[:5].tolist()
        raise ValueError(f"Gene names are repeated, such as {repeated}. Call `adata.var_names_make_unique()`.")


def in_memory(source: object) -> bool:
    """Tell a numpy or scipy matrix from one on disk or in dask."""
    return isinstance(source, np.ndarray) or sparse.issparse(source)


def _by_rows(source: np.ndarray | sparse.sparray) -> sparse.csr_array:
    if source.dtype not in (np.float32, np.float64, np.int32, np.int64):
        source = source.astype(np.float32 if source.dtype.itemsize <= 2 else np.float64)
    matrix = sparse.csr_array(source)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _describe_fault(values: np.ndarray) -> str:
    if not np.isfinite(values).all():
        return "holds NaN or infinite values, and the model needs raw counts"
    if values.min() < 0:
        return "holds negative values, so it looks scaled, and the model needs raw counts"
    example = values[np.argmax(values % 1 != 0)]
    return f"holds fractions such as {example:.4g}, so it looks normalised, and the model needs raw counts"


def _where_counts_are(adata: AnnData, layers: list[str]) -> str:
    def holds_counts(source: np.ndarray) -> bool:
        if not in_memory(source):
            return False
        totals, are_counts = cell_totals(_by_rows(source))
        return are_counts and bool(totals.any())

    if found := [f"`layer={name!r}`" for name in layers if holds_counts(adata.layers[name])]:
        return f"Pass {' or '.join(found)}, which holds counts."
    if adata.raw is not None and holds_counts(adata.raw.X):
        return "`adata.raw` holds counts: use `adata.raw.to_adata()`."
    return "Keep the counts in a layer before normalising, and pass its name as `layer`."
