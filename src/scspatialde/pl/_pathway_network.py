from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._enrichment_lookup import SIGNIFICANT, enriched_lists, linked_genes, top_terms
from ..get._lookup import accepts_lazy
from ._panels import LABEL, LINE, TICKS, finish_panels, line_count, one_panel, small_legend
from ._style import PALETTE, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Across the axes: where the lists end, the terms begin and end, and the genes begin.
LISTS, TERMS_LEFT, TERMS_RIGHT, GENES = 0.0, 0.16, 0.8, 1.0
#: Yellow is too faint for a line.
LINE_COLORS = [color for color in PALETTE if color != "#F0E442"]


@accepts_lazy
def pathway_network(
    adata: AnnData,
    key: str = "enrich",
    *,
    groups: int | str | Sequence[int | str] | None = None,
    split: str | Sequence[str] | None = None,
    contrast: str | None = None,
    n_terms: int = 8,
    n_genes: int = 30,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot subnetworks, the pathways that are over-represented in them, and the genes behind each.

    A list is joined to each term whose ``padj`` is below 0.05. A term that has no such list is joined to its best one
    by a dashed line.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.enrich` ran on.
    key
        The tool's ``key_added``.
    groups
        For a cohort, the subnetworks or modules. By default all subnetworks.
    split, contrast, n_terms
        As in :func:`~scspatialde.pl.enrichment`.
    n_genes
        The most genes to show. The terms take turns to choose them, starting with those that most terms share.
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
    >>> cohort = ssd.datasets.network_cohort(n_subjects=40)
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.tl.enrich(cohort, {"early": ["gene0", "gene1", "gene2"]}, "bsnmani")
    >>> [text.get_text() for text in ssd.pl.pathway_network(cohort, show=False).texts][1:]
    ['early', 'gene0', 'gene1', 'gene2']
    """
    table, title = enriched_lists(adata, key, groups, split, contrast, ("subnetwork", "module"))
    terms = top_terms(table, n_terms)
    links, members = linked_genes(table, terms, n_genes)
    lists = list(links["list"].unique())
    # Each node stands near the mean of those that lead to it, which keeps crossings few.
    terms = list(
        links["list"].map(lists.index).groupby(links["term"], sort=False).mean().sort_values(kind="stable").index
    )
    genes = list(members["term"].map(terms.index).groupby(members["genes"]).mean().sort_values(kind="stable").index)

    names = (
        [wrap(name, 14) for name in lists],
        [wrap(term, 28) for term in terms],
        [shorten(gene, 18) for gene in genes],
    )
    points = max(len(each) * (LINE * line_count(each) + gap) for each, gap in zip(names, (6, 8, 1), strict=True))
    panel = one_panel(ax, 4.8, 0.7 + points / 72)
    list_y, term_y, gene_y = (
        pd.Series((np.arange(len(each)) + 0.5) / len(each), each) for each in (lists, terms, genes)
    )
    colors = dict(zip(lists, cycle(LINE_COLORS)))
    for name, term, padj in links[["list", "term", "padj"]].to_numpy():
        style = "-" if padj < SIGNIFICANT else "--"
        panel.plot([LISTS, TERMS_LEFT], [list_y[name], term_y[term]], style, color=colors[name], linewidth=1)
    for term, gene in members[["term", "genes"]].to_numpy():
        panel.plot([TERMS_RIGHT, GENES], [term_y[term], gene_y[gene]], color="0.55", linewidth=0.4)
    panel.scatter(np.full(len(lists), LISTS), list_y, s=40, c=list(colors.values()), clip_on=False, zorder=3)
    panel.scatter(np.full(len(genes), GENES), gene_y, s=5, color="0.3", clip_on=False, zorder=3)
    panel.barh(term_y, TERMS_RIGHT - TERMS_LEFT, 0.88 / len(terms), TERMS_LEFT, color="0.94")

    columns = (
        (LISTS - 0.03, "right", list_y),
        ((TERMS_LEFT + TERMS_RIGHT) / 2, "center", term_y),
        (GENES + 0.02, "left", gene_y),
    )
    for labels, (x, side, heights) in zip(names, columns, strict=True):
        for label, y in zip(labels, heights, strict=True):
            panel.text(x, y, label, ha=side, va="center", **TICKS)
    _explain_lines(panel)
    panel.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], frame_on=False)
    panel.set_title(wrap(title, 48), **LABEL)
    return finish_panels([panel], ax, show)


def _explain_lines(ax: Axes) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], color="0.3", linewidth=1, linestyle=style) for style in ("-", "--")]
    labels = [f"padj < {SIGNIFICANT}", "not significant"]
    small_legend(ax, handles, labels, loc="upper center", bbox_to_anchor=(0.46, 0), ncols=2)
