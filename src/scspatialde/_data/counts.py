"""Read and check the counts and the size factors."""

from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.counts import Survey, survey
from .._core.degman.sums import sum_samples
from .._core.scratch import Scratch
from .._core.tiles import Matrix, Rescaled, without_repeats
from .._core.types import Bools, Floats, Ints
from .chunks import chunks
from .labels import read_column
from .lazy import in_memory
from .limits import check_magnitude
from .options import logger, suggest

#: Sums of larger numbers would not be exact, and no instrument gives them.
MAX_COUNT = 1e12
#: Larger values are not logs: a million counts are 20 in log2.
MAX_LOG = 32
#: A marker that hardly varies must not outweigh all others.
MIN_SQUARED_CV = 0.05
#: Each group of cells costs a pass over a CSC matrix. With more groups, a copy by rows is quicker.
MAX_COLUMN_PASSES = 8

Family = Literal["negative_binomial", "lognormal"]


class Counts(NamedTuple):
    """The matrix may share memory with the user's, so it is never written to."""

    matrix: Matrix
    totals: Floats
    #: None for raw counts. Otherwise the matrix holds logs, to this base, of 1 plus the counts.
    log_base: float | None = None
    #: For intensities: what each gene's values were divided by, so that they vary as much as Poisson counts do.
    unit: Floats | None = None


class Reading(NamedTuple):
    """Which matrix to read, and how."""

    #: None for ``X``.
    layer: str | None
    #: One a cell, from -1 up. The cells of a group will be read together.
    group: Ints
    n_jobs: int


def read_counts(adata: AnnData, reading: Reading, *, allow_logs: bool = False) -> Counts:
    """Return ``X`` or a layer, or refuse what is not counts."""
    matrix = _read_matrix(adata, reading)
    found = survey(matrix, reading.n_jobs)
    check_counts(adata, reading.layer, found, allow_logs=allow_logs)
    return Counts(matrix, found.totals, None if found.are_counts else _log_base(adata, found))


def check_counts(adata: AnnData, layer: str | None, found: Survey, *, allow_logs: bool = False, hint: str = "") -> None:
    """Refuse what is not counts. ``hint`` is a further remedy, for fractions that are not negative."""
    if fault := _describe_fault(found, allow_logs):
        need = "raw counts or their logs" if allow_logs else "raw counts"
        remedy = _where_counts_are(adata) + hint * bool(found.fraction and found.smallest >= 0)
        raise ValueError(f"{_name(layer)} {fault}, and the model needs {need}. {remedy}")


def read_family(adata: AnnData, reading: Reading, family: Family) -> Counts:
    """Return counts or intensities."""
    if family not in get_args(Family):
        raise ValueError(f"Unknown `family` {family!r}. {suggest(family, get_args(Family))}")
    if family == "lognormal":
        return _read_intensities(adata, reading)
    matrix = _read_matrix(adata, reading)
    found = survey(matrix, reading.n_jobs)
    check_counts(adata, reading.layer, found, hint=" For intensities, pass `family='lognormal'`.")
    return Counts(matrix, found.totals)


def _read_intensities(adata: AnnData, reading: Reading) -> Counts:
    """Return ``X`` or a layer on the linear scale, each gene in a unit that makes it like counts."""
    (matrix, found), (layer, _, n_jobs) = read_values(adata, reading), reading
    if found.smallest < 0:
        raise ValueError(
            f"{_name(layer)} holds negative values, so it looks scaled, and the model needs "
            "intensities from 0 up. Pass the `layer` that has them from before scaling."
        )
    log_base = None
    if layer is None and "log1p" in adata.uns and found.fraction and found.largest <= MAX_LOG:
        logger.info("Undoing scanpy's log1p, so that fold changes are those of the values.")
        log_base = _log_base(adata, found)
    linear = Rescaled(matrix, log_base, np.ones(adata.n_vars))
    sums = sum_samples(linear, np.arange(adata.n_obs), np.zeros(adata.n_obs, dtype=np.int64), None, n_jobs)
    mean, mean_square = sums.counts[:, 0] / adata.n_obs, sums.squares[:, 0] / adata.n_obs
    mean[mean == 0] = 1
    unit = mean * np.maximum(mean_square / mean / mean - 1, MIN_SQUARED_CV)
    rescaled = Rescaled(matrix, log_base, unit)
    return Counts(rescaled, survey(rescaled, n_jobs).totals, unit=unit)


def read_values(adata: AnnData, reading: Reading) -> tuple[Matrix, Survey]:
    """Return ``X`` or a layer with any finite values, and what it holds."""
    matrix, name = _read_matrix(adata, reading), _name(reading.layer)
    found = survey(matrix, reading.n_jobs)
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


def _name(layer: str | None) -> str:
    return "`adata.X`" if layer is None else f"Layer {layer!r}"


def _layers(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def _read_matrix(adata: AnnData, reading: Reading) -> Matrix:
    layer, group, n_jobs = reading
    if layer is not None and layer not in _layers(adata):
        raise KeyError(f"No layer {layer!r} in `adata.layers`. {suggest(layer, _layers(adata))}")
    source = _x(adata) if layer is None else adata.layers[layer]
    if source is None:
        raise ValueError(f"{_name(layer)} is empty. {_where_counts_are(adata)}")
    if not in_memory(source):
        return Scratch(source.shape, chunks(source), group, n_jobs)
    return _canonical(source.tocsr() if sparse.issparse(source) and group.max() >= MAX_COLUMN_PASSES else source)


def _x(adata: AnnData) -> Any:
    try:
        return adata.X
    except KeyError:  # A backed file without it.
        return None


def _canonical(source: np.ndarray | sparse.sparray) -> Matrix:
    if isinstance(source, np.ndarray):
        return np.asarray(source)
    return without_repeats(sparse.csc_array(source) if source.format == "csc" else sparse.csr_array(source))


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


def _where_counts_are(adata: AnnData) -> str:
    def holds_counts(source: Any) -> bool:
        return not _describe_fault(survey(_canonical(next(chunks(source)).values)), allow_logs=False)

    if found := [f"`layer={name!r}`" for name in _layers(adata) if holds_counts(adata.layers[name])]:
        return f"Pass {' or '.join(found)}, which holds counts."
    if adata.raw is not None and holds_counts(adata.raw.X):
        return (
            "`adata.raw` holds counts: use `adata.raw.to_adata()`"
            + ", after `adata.to_memory()`" * adata.isbacked
            + "."
        )
    return "Keep the counts in a layer before normalising, and pass its name as `layer`."
