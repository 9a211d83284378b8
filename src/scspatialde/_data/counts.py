"""Read and check the counts and the size factors."""

from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.counts import Survey, survey
from .._core.tiles import Matrix
from .._core.types import Bools, Floats
from .labels import read_column
from .limits import check_magnitude
from .options import logger, suggest

#: Sums of larger numbers would not be exact, and no instrument gives them.
MAX_COUNT = 1e12
#: Larger values are not logs: a million counts are 20 in log2.
MAX_LOG = 32
#: A marker that hardly varies must not outweigh all others.
MIN_SQUARED_CV = 0.05

Family = Literal["negative_binomial", "lognormal"]


class Counts(NamedTuple):
    """The matrix may share memory with the user's, so it is never written to."""

    matrix: Matrix
    totals: Floats
    #: None for raw counts. Otherwise the matrix holds logs, to this base, of 1 plus the counts.
    log_base: float | None = None
    #: For intensities: what each gene's values were divided by, so that they vary as much as Poisson counts do.
    unit: Floats | None = None


def read_counts(adata: AnnData, layer: str | None, *, by_rows: bool = False, allow_logs: bool = False) -> Counts:
    """Return ``X`` or a layer, or refuse what is not counts. ``by_rows`` makes it CSR, at the cost of a copy."""
    source, name, layers = _find_matrix(adata, layer)
    matrix = _canonical(_by_rows(source) if by_rows else source)
    found = survey(matrix)
    if fault := _describe_fault(found, allow_logs):
        need = "raw counts or their logs" if allow_logs else "raw counts"
        remedy = _where_counts_are(adata, layers)
        if by_rows and found.fraction and found.smallest >= 0:
            remedy += " For intensities, pass `family='lognormal'`."
        raise ValueError(f"{name} {fault}, and the model needs {need}. {remedy}")
    return Counts(matrix, found.totals, None if found.are_counts else _log_base(adata, found))


def read_family(adata: AnnData, layer: str | None, family: Family) -> Counts:
    """Return counts or intensities as CSR."""
    if family not in get_args(Family):
        raise ValueError(f"Unknown `family` {family!r}. {suggest(family, get_args(Family))}")
    return _read_intensities(adata, layer) if family == "lognormal" else read_counts(adata, layer, by_rows=True)


def _read_intensities(adata: AnnData, layer: str | None) -> Counts:
    """Return ``X`` or a layer as a CSR copy on the linear scale, each gene in a unit that makes it like counts."""
    matrix, found = read_values(adata, layer)
    if found.smallest < 0:
        raise ValueError(
            f"{_find_matrix(adata, layer)[1]} holds negative values, so it looks scaled, and the model needs "
            "intensities from 0 up. Pass the `layer` that has them from before scaling."
        )
    matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    if layer is None and "log1p" in adata.uns and found.fraction and found.largest <= MAX_LOG:
        logger.info("Undoing scanpy's log1p, so that fold changes are those of the values.")
        matrix.data = np.expm1(matrix.data * np.log(_log_base(adata, found)))
    mean = matrix.mean(axis=0)
    mean[mean == 0] = 1
    matrix.data /= mean[matrix.indices]
    spread = np.maximum(matrix.power(2).mean(axis=0) - 1, MIN_SQUARED_CV)
    matrix.data /= spread[matrix.indices]
    return Counts(matrix, matrix.sum(axis=1), unit=mean * spread)


def read_values(adata: AnnData, layer: str | None) -> tuple[Matrix, Survey]:
    """Return ``X`` or a layer, dense or CSR, with any finite values; and what it holds."""
    source, name, _ = _find_matrix(adata, layer)
    matrix = _canonical(_by_rows(source) if sparse.issparse(source) else source)
    found = survey(matrix)
    if not np.isfinite([found.smallest, found.largest]).all():
        raise ValueError(f"{name} holds NaN or infinite values. Remove those cells or genes, or fill the values in.")
    if found.smallest == found.largest == 0:
        raise ValueError(f"{name} holds only zeros. Pass the `layer` with the measurements.")
    check_magnitude(max(found.largest, -found.smallest), name)
    return matrix, found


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


def _find_matrix(adata: AnnData, layer: str | None) -> tuple[np.ndarray | sparse.sparray, str, list[str]]:
    """Return ``X`` or a layer, its name for messages, and the names of all layers."""
    layers = [name for name in adata.layers if name is not None]
    if layer is not None and layer not in layers:
        raise KeyError(f"No layer {layer!r} in `adata.layers`. {suggest(layer, layers)}")
    source = adata.X if layer is None else adata.layers[layer]
    name = "`adata.X`" if layer is None else f"Layer {layer!r}"
    if source is None:
        raise ValueError(f"{name} is empty. {_where_counts_are(adata, layers)}")
    if not in_memory(source):
        raise TypeError(f"{name} is not in memory ({type(source).__name__}). Load it with `adata.to_memory()`.")
    return source, name, layers


def _by_rows(source: np.ndarray | sparse.sparray) -> sparse.csr_array:
    if source.dtype not in (np.float32, np.float64, np.int32, np.int64):
        source = source.astype(np.float32 if source.dtype.itemsize <= 2 else np.float64)
    return sparse.csr_array(source)


def _canonical(source: np.ndarray | sparse.sparray) -> Matrix:
    if isinstance(source, np.ndarray):
        return np.asarray(source)
    matrix = sparse.csc_array(source) if source.format == "csc" else sparse.csr_array(source)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _describe_fault(found: Survey, allow_logs: bool) -> str | None:
    if not np.isfinite([found.smallest, found.largest]).all():
        return "holds NaN or infinite values"
    if found.smallest < 0:
        return "holds negative values, so it looks scaled"
    if found.largest == 0:
        return "holds only zeros"
    if found.fraction and not allow_logs:
        return f"holds fractions such as {found.fraction:.4g}, so it looks normalised"
    totals = found.totals[found.totals > 0]
    if found.fraction and (found.largest > MAX_LOG or np.ptp(totals) < 1e-4 * totals.max()):
        return "looks normalised but not log-transformed"
    if found.largest > MAX_COUNT:
        return f"holds values up to {found.largest:.3g}, above the limit of {MAX_COUNT:g}"
    return None


def _log_base(adata: AnnData, found: Survey) -> float:
    """Return the base that scanpy recorded; or 2 for log2(count + 1); or else e, as scanpy and Seurat use."""
    count = 2**found.fraction
    return float(adata.uns.get("log1p", {}).get("base") or (2 if abs(count - round(count)) < 1e-6 * count else np.e))


def _where_counts_are(adata: AnnData, layers: list[str]) -> str:
    def holds_counts(source: np.ndarray) -> bool:
        return in_memory(source) and not _describe_fault(survey(_canonical(source)), allow_logs=False)

    if found := [f"`layer={name!r}`" for name in layers if holds_counts(adata.layers[name])]:
        return f"Pass {' or '.join(found)}, which holds counts."
    if adata.raw is not None and holds_counts(adata.raw.X):
        return "`adata.raw` holds counts: use `adata.raw.to_adata()`."
    return "Keep the counts in a layer before normalising, and pass its name as `layer`."
