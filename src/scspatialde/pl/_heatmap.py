from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._lookup import (
    SplitResults,
    accepts_lazy,
    condition_colors,
    gene_positions,
    label_text,
    one_contrast,
    order_conditions,
    split_results,
    time_order,
)
from ..get._profiles import cell_profiles, subject_profiles
from ._style import GREY, PLAIN, condition_palette, finish, new_figure, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

FONT_SIZE = 7
#: A row, or a subject's column, with room for its label.
LINE_INCHES = 0.125
#: Beyond this many rows or columns the figure stops growing, and only some are named.
MAX_LINES = 64
Z_LIMIT = 2.5
#: As shares of the heatmap's width.
TREE_WIDTH, GAP = 0.12, 0.012


@accepts_lazy
def heatmap(
    adata: AnnData,
    key: str = "spatialdenet",
    *,
    genes: int | str | Sequence[str] = 30,
    by: Literal["subject", "cell"] | None = None,
    contrast: str | None = None,
    split: str | None = None,
    fdr: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot the hits as clustered rows of z-scores, with the columns grouped by condition.

    Parameters
    ----------
    adata
        The object that the tool ran on.
    key
        The tool's ``key_added``; ``"degman"`` for DEGman.
    genes
        The genes to draw, or how many of the most significant hits.
    by
        ``"subject"``, the default if the results have subjects, draws the adjusted values that SpatialDENet compared,
        or for DEGman the mean of each subject's cells. ``"cell"`` draws up to 500 cells of each condition, subject by
        subject. Cells' counts are scaled to one depth, and logged.
    contrast
        Take the hits of this contrast alone, not of all.
    split
        The level of ``split_by``, if there are several.
    fdr
        Hits have ``padj`` below this: by default 0.05, or the ``fdr`` that DEGman was given. Its ``min_distance``
        applies too.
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
    >>> ax = ssd.pl.heatmap(adata, genes=["gene0", "gene1"], show=False)
    >>> sorted(label.get_text() for label in ax.get_yticklabels())
    ['gene0', 'gene1']
    """
    if by not in ("subject", "cell", None):
        raise ValueError(f"`by` must be 'subject' or 'cell', not {by!r}.")
    results = split_results(adata, key, split)
    table = results.table if contrast is None else one_contrast(results, contrast)
    names, title = _choose_genes(adata, results, table, genes, fdr)
    by = by or ("cell" if results.params["subject_key"] is None else "subject")
    columns, values = (cell_profiles if by == "cell" else subject_profiles)(adata, names, key, results)
    if np.isnan(values).all():
        statuses = table.loc[table["gene"].isin(names), "status"].unique().tolist()
        raise ValueError(f"There is nothing to draw for {results.title('these genes')}: their statuses are {statuses}.")
    scores = _z_scores(values)
    order, branches = _cluster(np.nan_to_num(scores))
    conditions = order_conditions(columns["condition"], results.comparisons)
    by_time = np.argsort(time_order(adata, results.params, columns), kind="stable")
    blocks = [by_time[columns["condition"].iloc[by_time] == name] for name in conditions]

    labels = [shorten(names[row], 24) for row in order]
    subjects = [] if by == "cell" else _subject_labels(columns.iloc[np.concatenate(blocks)])
    if ax is None:
        n_columns = np.clip(len(subjects or conditions), 18, MAX_LINES)
        width = 1.1 + 1.2 * LINE_INCHES * n_columns + _inches(labels)
        height = 1.0 + LINE_INCHES * np.clip(len(names), 8, MAX_LINES) + _inches(subjects)
        ax = new_figure(width, height + (len(conditions) > 2) * min(_inches(conditions), 1.4)).add_subplot()
    elif show is None:
        show = False

    # By cell, all conditions are equally wide, so that a rare one can be seen.
    widths = np.array([len(block) if subjects else 1 for block in blocks])
    widths = widths / widths.sum()
    starts = np.cumsum(widths) - widths + min(GAP, 0.1 / len(blocks)) * np.arange(len(blocks))
    _draw_blocks(ax, [scores[order][:, block] for block in blocks], starts, widths)
    colors = condition_palette(conditions, condition_colors(adata, results.params["condition_key"]))
    strip, right = 0.6 * len(names) / np.clip(len(names), 8, MAX_LINES), starts[-1] + widths[-1]
    ax.bar(starts, strip, widths, -0.5 - 1.3 * strip, align="edge", color=list(colors.values()), linewidth=0)
    for rows, heights in branches:
        ax.plot(right + GAP + TREE_WIDTH * heights, rows, color="0.3", linewidth=0.5)
    ax.set(xlim=(0, right + 2 * GAP + TREE_WIDTH), ylim=(len(names) - 0.5, -0.5 - 1.3 * strip), frame_on=False)

    ax.set_title(wrap(results.title(title), 44), fontsize=9, **PLAIN)
    ax.set_xlabel("" if subjects else f"{len(columns):,} cells", fontsize=8)
    centres = [
        start + width * (np.arange(len(block)) + 0.5) / len(block)
        for start, width, block in zip(starts, widths, blocks, strict=True)
    ]
    _label(ax, labels, subjects, np.concatenate(centres), conditions, starts + widths / 2, widths.min())
    return finish(ax, show)


def _choose_genes(
    adata: AnnData, results: SplitResults, table: pd.DataFrame, genes: int | str | Sequence[str], fdr: float | None
) -> tuple[list[str], str]:
    """Return the genes, and a title that says what they are."""
    if not isinstance(genes, int | np.integer):
        positions = pd.unique(gene_positions(adata, [genes] if isinstance(genes, str) else list(genes)))
        if not len(positions):
            raise ValueError("`genes` is empty. Name some, or say how many hits to draw.")
        return list(adata.var_names[positions]), "Chosen genes"
    if genes < 1:
        raise ValueError(f"`genes` must be at least 1, not {genes}.")
    hit, fdr = results.hits(table, fdr)
    hits = table[hit].sort_values("pval", kind="stable")["gene"].unique().tolist()
    if not hits:
        best = table.dropna(subset="pval").nsmallest(5, "pval")["gene"].unique().tolist()
        remedy = f"Raise `fdr`, or name genes, such as the best: `genes={best}`." if best else "No gene was tested."
        raise ValueError(f"There are {results.title('no hits')} at an FDR of {fdr:g}. {remedy}")
    of = f": {table['contrast'].iloc[0]}" * (table["contrast"].nunique() == 1)
    return hits[:genes], f"Top {genes} of " * int(genes < len(hits)) + f"{len(hits):,} hit{'s' * (len(hits) > 1)}{of}"


def _z_scores(values: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(values.T, dtype=np.float64)
    spread = frame.std(ddof=0)
    return np.asarray((frame - frame.mean()) / spread.where(spread > 1e-9, 1)).T


def _cluster(scores: np.ndarray) -> tuple[list[int], list[tuple[np.ndarray, np.ndarray]]]:
    """Return the order of the rows, and each branch of their tree as rows and heights up to 1."""
    from scipy.cluster.hierarchy import dendrogram, linkage
    from scipy.spatial.distance import pdist

    if len(scores) == 1:
        return [0], []
    merges = linkage(pdist(scores), "ward")
    tree = dendrogram(merges, no_plot=True)
    # scipy puts the leaves at 5, 15, 25, ...
    rows, heights = (np.array(tree["icoord"]) - 5) / 10, np.array(tree["dcoord"]) / (merges[-1, 2] or 1)
    return tree["leaves"], list(zip(rows, heights, strict=True))


def _subject_labels(columns: pd.DataFrame) -> list[str]:
    times = [f", {label_text(time)}" for time in columns["time"]] if "time" in columns else [""] * len(columns)
    return [shorten(subject, 20) + time for subject, time in zip(columns["subject"], times, strict=True)]


def _inches(labels: Sequence[str]) -> float:
    """Estimate the length of the longest label."""
    return 0.65 * FONT_SIZE / 72 * max(map(len, labels), default=0)


def _draw_blocks(ax: Axes, blocks: list[np.ndarray], starts: np.ndarray, widths: np.ndarray) -> None:
    from matplotlib import colormaps

    cmap = colormaps["RdBu_r"].with_extremes(bad=GREY)
    for block, start, width in zip(blocks, starts, widths, strict=True):
        extent = (start, start + width, len(block) - 0.5, -0.5)
        image = ax.imshow(block, cmap, vmin=-Z_LIMIT, vmax=Z_LIMIT, extent=extent, aspect="auto", interpolation="none")
    bar = ax.figure.colorbar(image, ax=ax, shrink=min(1, 12 / min(len(block), MAX_LINES)), aspect=14, pad=0.02)
    bar.set_label("z-score", fontsize=8)
    bar.ax.tick_params(labelsize=FONT_SIZE)


def _label(
    ax: Axes,
    genes: list[str],
    subjects: list[str],
    columns: np.ndarray,
    conditions: list[str],
    centres: np.ndarray,
    narrowest: float,
) -> None:
    """Name the rows and columns, or as many as fit, and the conditions above them."""
    top = ax.secondary_xaxis("top")
    top.set_frame_on(False)
    for each in (ax, top):
        each.tick_params(length=0, pad=2)
    # The first round takes the room for the labels, and the second knows what is left.
    for _ in range(2):
        width, height = np.array(ax.get_window_extent().size) / ax.figure.dpi
        per_unit = width / ax.get_xlim()[1]
        n_letters = int(narrowest * per_unit / _inches("x"))
        upright = n_letters < min(12, max(map(len, conditions)))
        names = [shorten(name, 22) if upright else wrap(name, max(n_letters, 1)) for name in conditions]
        _set_ticks(top.xaxis, centres, names, per_unit, upright=upright)
        _set_ticks(ax.xaxis, columns[: len(subjects)], subjects, per_unit, upright=True)
        _set_ticks(ax.yaxis, np.arange(len(genes)), genes, height / abs(np.diff(ax.get_ylim())[0]), upright=False)
        ax.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]


def _set_ticks(axis: Axis, positions: np.ndarray, labels: list[str], inches_per_unit: float, *, upright: bool) -> None:
    """Leave out the labels that would touch the last one."""
    kept: list[int] = []
    for index, position in enumerate(positions):
        if not kept or (position - positions[kept[-1]]) * inches_per_unit >= 1.05 * FONT_SIZE / 72:
            kept.append(index)
    axis.set_ticks(positions[kept], [labels[each] for each in kept], fontsize=FONT_SIZE, rotation=90 * upright, **PLAIN)
