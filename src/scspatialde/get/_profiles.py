"""Genes' expression by subject or by cell, as the heatmap needs it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._data.design import ALL_CELLS, MIN_CELLS_PER_SAMPLE
from ._lookup import SplitResults, cell_expression, cell_labels
from ._subject_expression import subject_expression

#: About as many as a condition's part of the figure has pixels.
MAX_CELLS_PER_CONDITION = 500


def subject_profiles(
    adata: AnnData, genes: Sequence[str], key: str, results: SplitResults
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return samples, and genes by samples: what SpatialDENet compared, or else the means of the cells."""
    if results.params["subject_key"] is None:
        raise ValueError("These results have no subjects. Pass `by='cell'`, or give the tool a `subject_key`.")
    if results.params["tool"] == "spatialdenet":
        tables = [subject_expression(adata, gene, key=key) for gene in genes]
        rows = (tables[0]["split"] == results.name).to_numpy()
        column = "unadjusted" if results.params["variant"] == "published" else "adjusted"
        return tables[0][rows], np.array([table[column] for table in tables])[:, rows]

    cells = _compared_cells(adata, results)
    groups = cells.groupby(["condition", "subject"], observed=True)
    sizes, sample = groups.size(), groups.ngroup().to_numpy()
    means = sparse.csr_array((1 / sizes.to_numpy()[sample], (sample, cells.index)), shape=(len(sizes), adata.n_obs))
    values, _, are_counts = cell_expression(adata, genes, key)
    kept = sizes.to_numpy() >= MIN_CELLS_PER_SAMPLE
    return sizes.index[kept].to_frame(index=False), _by_gene((means @ values)[kept], are_counts)


def cell_profiles(
    adata: AnnData, genes: Sequence[str], key: str, results: SplitResults
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return evenly spaced cells of each condition, subject by subject, and genes by these cells."""
    cells = _compared_cells(adata, results)
    cells = cells.sort_values([name for name in ("condition", "subject") if name in cells], kind="stable")
    chosen = [
        rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_CELLS_PER_CONDITION)).round().astype(int)]
        for rows in cells.groupby("condition", observed=True).indices.values()
    ]
    cells = cells.iloc[np.concatenate(chosen)]
    values, _, are_counts = cell_expression(adata, genes, key)
    return cells, _by_gene(values[cells.index.to_numpy()], are_counts)


def _compared_cells(adata: AnnData, results: SplitResults) -> pd.DataFrame:
    if results.params["split_by"] is None and results.name != ALL_CELLS:
        raise ValueError(f"No column of `obs` says which cells are in {results.name!r}. Pass `by='subject'`.")
    cells = cell_labels(adata, results.params, results.name)
    # Slopes and joint tests name no conditions, and use all.
    if "" not in (named := {*results.comparisons["reference"], *results.comparisons["compared"]}):
        cells = cells[cells["condition"].isin(named)]
    if cells.empty:
        raise ValueError("No cell has a split and condition of the results, as after renaming. Run the tool again.")
    return cells


def _by_gene(values: sparse.csr_array, are_counts: bool) -> np.ndarray:
    return (values.log1p() if are_counts else values).toarray().T
