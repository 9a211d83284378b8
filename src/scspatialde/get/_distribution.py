import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.degman.statistic import first_count
from .._data.lazy import accepts_lazy
from .._data.results import gene_positions, read_info, read_tables, read_varm


@accepts_lazy
def distribution(adata: AnnData, gene: str, *, key: str = "degman") -> pd.DataFrame:
    """Return a gene's histograms as DEGman compared them, after matching depth, beside the fitted laws.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.degman` ran on, or a subset of it.
    gene
        The gene.
    key
        The tool's ``key_added``.

    Returns
    -------
    A row for each ``split``, ``contrast``, ``condition`` and ``level``, which is ``round(log2(count + 1))`` or the
    rounded log that was given. ``first_count`` is the level's smallest count (NaN for logs), ``n_cells`` and
    ``observed`` are the number and share of the cells in it, and ``fitted`` is its probability under the law.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.degman_paper(n_genes=100)
    >>> ssd.tl.degman(adata, "condition", reference="control", subject_key=None)
    >>> ssd.get.distribution(adata, "gene0").groupby("condition")["n_cells"].sum().to_dict()
    {'control': 75, 'treated': 75}
    """
    info, position = read_info(adata, key, "degman"), gene_positions(adata, [gene])[0]
    params, comparisons = info["params"], info["comparisons"]
    stored = np.array(read_varm(adata, f"{key}_levels")[position], dtype=np.int64)
    histograms = np.split(stored, 2 * comparisons["n_levels"].cumsum().to_numpy()[:-1])

    parts = []
    for comparison, table, pair in zip(comparisons.itertuples(), read_tables(adata, key), histograms, strict=True):
        if comparison.n_levels == 0:
            continue
        pair, row = pair.reshape(2, -1), table.iloc[position]
        levels = np.arange(np.flatnonzero(pair.any(axis=0))[-1] + 1)
        edges = np.arange(len(levels) + 1)
        first_counts = np.array([first_count(edge) for edge in edges.tolist()])
        for side, cells in zip(("reference", "compared"), pair[:, levels], strict=True):
            law = (row[f"{name}_{side}"] for name in ("mu", "dispersion", "zero_weight"))
            columns = {
                "split": comparison.split,
                "contrast": comparison.contrast,
                "condition": getattr(comparison, side),
                "level": levels,
                "first_count": first_counts[:-1] if params["log_base"] is None else np.nan,
                "n_cells": cells,
                "observed": cells / cells.sum(),
                "fitted": _probabilities(edges if params["variant"] == "published" else first_counts, *law),
            }
            parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def _probabilities(edges: np.ndarray, mu: float, dispersion: float, zero_weight: float) -> np.ndarray:
    """Return the law's mass from each edge to just before the next."""
    from scipy.stats import nbinom, poisson  # Slow to import.

    below = (
        nbinom.cdf(edges[1:] - 1, 1 / dispersion, 1 / (1 + dispersion * mu))
        if dispersion > 0
        else poisson.cdf(edges[1:] - 1, mu)
    )
    return np.diff(zero_weight + (1 - zero_weight) * below, prepend=0)
