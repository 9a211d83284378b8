from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._lookup import accepts_lazy, gene_positions, one_contrast, split_results
from ._style import GREY, PALETTE, PLAIN, RASTERISE_ABOVE, finish, new_figure, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Where a label may stand, in points from its gene, nearest first.
LABEL_OFFSETS = [(side * x, y) for x in (4, 14, 28) for y in (0, 8, -8, 17, -17, 26) for side in (1, -1)]


@accepts_lazy
def volcano(
    adata: AnnData,
    key: str = "spatialdenet",
    *,
    contrast: str | None = None,
    split: str | None = None,
    fdr: float | None = None,
    labels: int | str | Sequence[str] = 10,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot each tested gene's evidence against its fold change.

    Parameters
    ----------
    adata
        The object that the tool ran on.
    key
        The tool's ``key_added``; ``"degman"`` for DEGman.
    contrast
        The condition to compare with the reference, if there are several.
    split
        The level of ``split_by``, if there are several.
    fdr
        Genes with ``padj`` below this are coloured: by default 0.05, or the ``fdr`` that DEGman was given. Its
        ``min_distance`` applies too.
    labels
        The genes to name, or how many of the most significant hits.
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
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.pl.volcano(adata, show=False).get_title()
    'treated vs control'
    """
    results = split_results(adata, key, split)
    table = one_contrast(results, contrast)
    table = table.assign(height=-np.log10(table["pval"]))
    hit, fdr = results.hits(table, fdr)
    if isinstance(labels, int | np.integer):
        named = table[hit].nsmallest(labels, "pval")
    else:
        named = table.iloc[gene_positions(adata, [labels] if isinstance(labels, str) else list(labels))]
    if table["pval"].isna().all():
        raise ValueError(f"No gene was tested here; their statuses are {table['status'].unique().tolist()}.")
    if table["log2fc"].isna().all():
        raise ValueError(
            f"{table['contrast'].iloc[0]!r} is a joint test, which has no fold change to draw. Pass another "
            "`contrast`, or see its hits with `scspatialde.pl.heatmap`."
        )

    if ax is None:
        ax = new_figure(4.2, 3.8).add_subplot()
    elif show is None:
        show = False
    for name, rows, color in [
        (None, ~hit, GREY),
        ("down", hit & (table["log2fc"] < 0), PALETTE[0]),
        ("up", hit & (table["log2fc"] >= 0), PALETTE[1]),
    ]:
        x, y = table.loc[rows, ["log2fc", "height"]].dropna().to_numpy().T
        label = name and f"{rows.sum()} {name}"
        ax.scatter(x, y, s=10, color=color, linewidths=0, label=label, rasterized=len(table) > RASTERISE_ABOVE)
    reach = 1.3 * table["log2fc"].abs().max() + 0.01
    ax.set(xlim=(-reach, reach), ylim=(0, 1.15 * table["height"].max() + 0.1))
    ax.set(xlabel="log$_2$ fold change", ylabel="$-$log$_{10}$ p")
    ax.locator_params(axis="x", nbins=6)  # Slopes have small values, and so long labels.
    ax.set_title(wrap(results.title(table["contrast"].iloc[0]), 40), **PLAIN)
    ax.legend(title=f"FDR {fdr:g}", loc="lower right", fontsize=8, title_fontsize=8, handletextpad=0, borderpad=0.3)
    _name_points(ax, named.dropna(subset=["log2fc", "height"]))
    return finish(ax, show)


def _name_points(ax: Axes, named: pd.DataFrame) -> None:
    """Put each name at the nearest offset where it is inside the axes and covers the least."""
    from matplotlib.transforms import Bbox

    ax.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    frame, legend, pixels = ax.get_window_extent(), ax.get_legend(), ax.figure.dpi / 72
    taken = [] if legend is None else [legend.get_window_extent()]
    points = ax.transData.transform(np.vstack([np.asarray(each.get_offsets()) for each in ax.collections]))

    def cost(box: Bbox) -> int:
        return 100 * (box.count_overlaps(taken) + 4 - frame.count_contains(box.corners())) + box.count_contains(points)

    for row in named.itertuples():
        point = (row.log2fc, row.height)
        text = ax.text(*point, row.gene, fontsize=7, ha="center", va="center", in_layout=False, **PLAIN)
        centred = text.get_window_extent()
        moves = [(x * pixels + np.sign(x) * centred.width / 2, y * pixels) for x, y in LABEL_OFFSETS]
        move = min(moves, key=lambda move: cost(centred.translated(*move).padded(2.5 * pixels)))
        taken.append(centred.translated(*move))
        centre = ax.transData.transform(point) + move
        near_end = centre - (np.sign(move[0]) * (centred.width / 2 + pixels), 0)
        text.set(position=ax.transData.inverted().transform(centre))
        ax.plot(
            *np.transpose([point, ax.transData.inverted().transform(near_end)]), color="0.5", linewidth=0.4, zorder=0
        )
