from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get import distribution as stored_distribution
from ..get._lookup import accepts_lazy, condition_colors, one_contrast, split_results
from ._style import GREY, PALETTE, PLAIN, finish, new_figure, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FAMILY_NAMES = {"poisson": "Poisson", "nb": "NB", "zinb": "ZINB"}
MAX_TICKS = 9


@accepts_lazy
def distribution(
    adata: AnnData,
    gene: str,
    *,
    key: str = "degman",
    contrast: str | None = None,
    split: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot a gene's histogram in each of two groups as bars, and the fitted laws as lines.

    The counts are those that DEGman compared, after matching depth, with all subjects' cells together.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.degman` ran on, or a subset of it.
    gene
        The gene.
    key
        The tool's ``key_added``.
    contrast
        The condition to compare with the reference, if there are several.
    split
        The level of ``split_by``, if there are several.
    ax
        Axes to draw on.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.degman_paper(n_genes=100)
    >>> ssd.tl.degman(adata, "condition", reference="control", subject_key=None)
    >>> ssd.pl.distribution(adata, "gene0", show=False).get_ylabel()
    'share of cells'
    """
    histograms, results = stored_distribution(adata, gene, key=key), split_results(adata, key, split)
    row = one_contrast(results, contrast).set_index("gene").loc[gene]
    histograms = histograms[(histograms["split"] == results.name) & (histograms["contrast"] == row["contrast"])]
    if histograms.empty:
        raise ValueError(f"There is nothing to draw for {results.title(repr(gene))}: its status is {row['status']!r}.")

    if ax is None:
        ax = new_figure(4.4, 3.5).add_subplot()
    elif show is None:
        show = False
    stored_colors, handles, labels = condition_colors(adata, results.params["condition_key"]), [], []
    groups = histograms.groupby("condition", sort=False)
    for side, offset, color, (name, cells) in zip(
        ("reference", "compared"), (-0.2, 0.2), PALETTE, groups, strict=False
    ):
        color = stored_colors.get(name, GREY if stored_colors else color)
        handles.append(ax.bar(cells["level"] + offset, cells["observed"], 0.4, color=color, alpha=0.55, linewidth=0))
        ax.plot(cells["level"] + offset, cells["fitted"], color=color, marker="o", markersize=3, linewidth=1.2)
        family = FAMILY_NAMES.get(row[f"family_{side}"], "no")
        labels.append(f"{wrap(name, 30)} ({cells['n_cells'].sum():,} cells, {family} fit)")

    legend = ax.legend(handles, [""] * 2, loc="upper right", fontsize=8, frameon=False, borderaxespad=0)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)
    headroom = 1.1 + 0.08 * sum(label.count("\n") + 1 for label in labels)
    ax.set(ylim=(0, headroom * histograms[["observed", "fitted"]].max(axis=None)), ylabel="share of cells")
    _label_levels(ax, cells, matched=bool(results.params["match_depth"]))
    ax.set_title(f"{wrap(results.title(gene), 48)}\n{_verdict(row)}", fontsize=9, **PLAIN)
    return finish(ax, show)


def _verdict(row: pd.Series) -> str:
    if np.isnan(row["pval"]):
        return str(row["status"])
    change = f"{row['change']}, " * bool(row["hit"])
    return f"{change}distance {row['distance']:.2f}, log2FC {row['log2fc']:.2f}, padj {row['padj']:.2g}"


def _label_levels(ax: Axes, cells: pd.DataFrame, *, matched: bool) -> None:
    ticks = cells.iloc[:: -(-len(cells) // MAX_TICKS)]
    if ticks["first_count"].isna().any():
        ax.set(xticks=ticks["level"], xlabel="log expression, rounded")
    else:
        ax.set_xticks(ticks["level"], [f"{count:,.0f}" for count in ticks["first_count"]])
        ax.set_xlabel(f"counts{' at matched depth' * matched} (smallest in each bin)")
    ax.tick_params(labelsize=8)
