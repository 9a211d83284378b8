"""Lay out results as scanpy's ``rank_genes_groups`` does: record arrays with a field a group, in ranked rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy.special import ndtri

from .._core.types import Floats
from .labels import label_text

#: The record arrays and their types. P-values may be too small for single precision.
RECORDS = {"names": "O", "scores": "f4", "logfoldchanges": "f4", "pvals": "f8", "pvals_adj": "f8"}
#: h5ad describes all fields of an array in 64 KiB, and each takes about 60 bytes beside its name.
MAX_GROUPS, MAX_NAME_BYTES = 300, 30_000
#: Groups times genes. Each is a string to save and to load.
MAX_ENTRIES = 2_000_000
LIMITS = f"{MAX_GROUPS} groups, {MAX_NAME_BYTES:,} bytes of their names and {MAX_ENTRIES:,} pairs of group and gene"


def signed_scores(table: pd.DataFrame) -> Floats:
    """Return the normal deviates that have these two-sided p-values, negative where the gene goes down."""
    size = np.abs(ndtri(np.maximum(table["pval"].to_numpy(dtype=np.float64) / 2, np.finfo(np.float64).tiny)))
    return np.where(table["log2fc"] < 0, -size, size)


def scanpy_entries(
    adata: AnnData, params: Mapping[str, Any], comparisons: pd.DataFrame, tables: Sequence[pd.DataFrame]
) -> dict[str, Any]:
    """Return ``params`` with what scanpy reads there, and the record arrays; or nothing if those are too large."""
    labels, columns = _group_labels(params, comparisons)
    names, rows = _groups(adata, labels, columns)
    n_bytes = sum(len(name.encode()) for name in names)
    if len(names) > MAX_GROUPS or n_bytes > MAX_NAME_BYTES or len(names) * adata.n_vars > MAX_ENTRIES:
        return {}

    # Where there is no estimate, scanpy would draw NaN as a log fold change of 1.
    scores = np.nan_to_num([signed_scores(table) for table in tables])
    records = {name: np.recarray(adata.n_vars, [(group, kind) for group in names]) for name, kind in RECORDS.items()}
    genes, split = adata.var_names.to_numpy(dtype=object), comparisons["split"].to_numpy()
    for group, (row, label) in zip(names, rows, strict=True):
        if row is None:
            # A reference has no test of its own. It leads with the genes that are lower in the other groups.
            peers = split == label[0] if len(label) > 1 and label[0] in split else slice(None)
            order, values = np.argsort(scores[peers].mean(axis=0), kind="stable"), [0, 0, np.nan, np.nan]
        else:
            log2fc, pval, padj = tables[row][["log2fc", "pval", "padj"]].to_numpy(dtype=np.float64).T
            log2fc = np.nan_to_num(log2fc)
            order = np.lexsort((-log2fc, -scores[row]))
            values = [each[order] for each in (scores[row], log2fc, pval, padj)]
        for array, column in zip(records.values(), [genes[order], *values], strict=True):
            array[group] = column

    reference = ", ".join(filter(None, comparisons["reference"].unique()))
    added = {"method": params["tool"], "groupby": columns[-1] if columns else params["condition_key"], "use_raw": False}
    return {"params": {"reference": reference, **params, **added}, **records}


def _group_labels(params: Mapping[str, Any], comparisons: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the fewest labels that tell the comparisons apart, and the columns of ``obs`` that hold them, if any."""
    by_condition = (comparisons["compared"] != "").all() and not comparisons.duplicated(["split", "compared"]).any()
    within = "compared" if by_condition else "contrast"
    if comparisons["split"].nunique() == 1:
        used = [within]
    else:
        used = ["split"] if comparisons["contrast"].nunique() == 1 else ["split", within]
    source = {"split": params["split_by"], "compared": params["condition_key"], "contrast": None}
    columns = [source[name] for name in used]
    return comparisons[used], columns if all(column is not None for column in columns) else []


def _groups(
    adata: AnnData, labels: pd.DataFrame, columns: list[str]
) -> tuple[list[str], list[tuple[int | None, tuple[str, ...]]]]:
    """Return each group's name, and its comparison and labels.

    To colour by a result, scanpy needs a group for every category that it draws, spelled as in ``obs``.
    """
    row_of = {label: row for row, label in enumerate(labels.itertuples(index=False, name=None))}
    groups = {}
    if columns and all(column in adata.obs for column in columns):
        present = adata.obs.groupby(columns, observed=True).size().index.to_frame(index=False)
        for values in present.itertuples(index=False, name=None):
            spelled = tuple(value if isinstance(value, str) and value else label_text(value) for value in values)
            groups[spelled] = tuple(map(label_text, values))
    in_obs = set(groups.values())
    groups |= {label: label for label in row_of if label not in in_obs}
    # scanpy joins several columns with "_". zarr cannot save a field with a colon.
    names = pd.Index(["_".join(spelled).replace(":", "_") or "_" for spelled in groups])
    return list(make_index_unique(names)), [(row_of.get(label), label) for label in groups.values()]
