"""What the plots need beyond the public tables."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._data.counts import in_memory
from .._data.design import ALL_CELLS
from .._data.labels import read_labels
from .._data.results import choose_label, gene_positions, read_info
from .._data.space import read_coordinates
from ._de_results import de_results
from ._field import field


class SplitResults(NamedTuple):
    """The part of a tool's results that is about one split."""

    name: str
    params: dict[str, Any]
    comparisons: pd.DataFrame
    table: pd.DataFrame

    def title(self, text: str) -> str:
        """Add the split's name, if there are splits."""
        return text if self.params["split_by"] is None else f"{text} in {self.name}"


def split_results(adata: AnnData, key: str, split: str | None) -> SplitResults:
    """Return the results of the named split, or of the only one."""
    info, table = read_info(adata, key), de_results(adata, key)
    comparisons = info["comparisons"]
    name = choose_label(split, comparisons["split"], "split")
    return SplitResults(name, info["params"], comparisons[comparisons["split"] == name], table[table["split"] == name])


def one_contrast(results: SplitResults, contrast: str | None) -> pd.DataFrame:
    """Return the rows of a contrast, named in full or by the condition that it compares."""
    in_full = dict(zip(results.comparisons["compared"], results.comparisons["contrast"], strict=True))
    name = choose_label(in_full.get(str(contrast), contrast), results.comparisons["contrast"], "contrast")
    return results.table[results.table["contrast"] == name]


def condition_colors(adata: AnnData, condition_key: str) -> dict[str, str]:
    """Return the colours that scanpy has stored for the conditions, if any."""
    column = adata.obs.get(condition_key)
    if column is None or not isinstance(column.dtype, pd.CategoricalDtype):
        return {}
    return dict(zip(map(str, column.cat.categories), adata.uns.get(f"{condition_key}_colors", []), strict=False))


def cell_values(adata: AnnData, gene: str, key: str, split: str, *, use_field: bool) -> tuple[pd.DataFrame, str]:
    """Return the split's cells with their labels, ``x``, ``y`` and ``value``, and what the value is."""
    info = read_info(adata, key)
    params = info["params"]
    cells = pd.DataFrame({"split": ALL_CELLS}, index=range(adata.n_obs))
    arguments = {"condition": "condition_key", "subject": "subject_key", "section": "library_key", "split": "split_by"}
    for name, argument in arguments.items():
        if params[argument] is not None:
            cells[name] = pd.Categorical.from_codes(*read_labels(adata, params[argument], argument))
    cells[["x", "y"]] = read_coordinates(adata, params["spatial_key"], cells["section"].notna().to_numpy())[:, :2]
    if use_field:
        cells["value"], label = field(adata, gene, key=key, split=split, per_cell=True).to_numpy(), "field (log2)"
    else:
        cells["value"], label = _expression(adata, gene, params["layer"], info["n_genes"])
    return cells[cells["split"] == split].dropna(subset=list(arguments)), label


def _expression(adata: AnnData, gene: str, layer: str | None, n_fitted_genes: int) -> tuple[np.ndarray, str]:
    matrix = adata.X if layer is None else adata.layers[layer]
    column = matrix[:, gene_positions(adata, [gene])]
    values = np.asarray(column.toarray() if sparse.issparse(column) else column, dtype=np.float64).ravel()
    # Since the fit, the user may have normalised the matrix, or dropped the genes that gave the depth.
    if (values % 1).any() or adata.n_vars != n_fitted_genes or not in_memory(matrix):
        return values, "expression as stored"
    depth = np.maximum(np.asarray(matrix.sum(axis=1)).ravel(), 1)
    return values / depth * np.median(depth), "counts at median depth"
