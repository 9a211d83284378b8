from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._audit_lookup import audited_rows
from ..get._lookup import accepts_lazy
from ._panels import LABEL, SMALL, TICKS, finish_panels, line_count, small_legend
from ._style import GREY, PALETTE, new_figure, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NOMINAL_LEVEL = 0.05
MAX_ROWS = 40
#: In inches.
PANEL_WIDTH, ROW_HEIGHT = 2.1, 0.42
#: The least stability of each class of hits, and its colour.
CLASSES = {"all": (1.0, PALETTE[0]), "half or more": (0.5, PALETTE[5]), "fewer": (0.0, PALETTE[4])}


@accepts_lazy
def audit(
    adata: AnnData,
    table: Literal["false_positives", "power", "stability"] | None = None,
    *,
    key: str = "audit",
    split: str | None = None,
    contrast: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot an audit's false positives, power and stability, with a row for each split and contrast.

    In the first panel a dot is a relabelling, and the bar is their mean, which should be near the dashed line or below
    it. The second has the share of planted effects that were found. The third counts the hits by how many of the
    left-out subjects they survive.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.audit` ran on.
    table
        Draw this table of :func:`~scspatialde.get.audit` alone. By default all that have rows: joint tests have no
        power, and without hits there is no stability.
    key
        The audit's ``key_added``.
    split
        Draw only this level of ``split_by``.
    contrast
        Draw only this contrast, named in full.
    ax
        Axes on which to draw one ``table``.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The axes of the first panel. The others are in its figure.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=100)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.tl.audit(adata, n_relabellings=3)
    >>> [ax.get_title() for ax in ssd.pl.audit(adata, show=False).figure.axes]
    ['False positives', 'Power', 'Stability']
    """
    draw = {"false_positives": _draw_false_positives, "power": _draw_power, "stability": _draw_stability}
    if table not in (None, *draw):
        raise ValueError(f"`table` must be one of {list(draw)}, not {table!r}.")
    if ax is not None and table is None:
        raise ValueError("`ax` holds one panel. Choose one with `table`.")
    names, tables = audited_rows(adata, key, split, contrast)
    if len(names) > MAX_ROWS:
        raise ValueError(f"The audit has {len(names)} comparisons, and {MAX_ROWS} fit. Pass `split` or `contrast`.")
    shown = [name for name in draw if table in (None, name) and len(tables[name])]
    if not shown:
        reason = "it is not measured for joint tests" if table == "power" else "there are no hits"
        raise ValueError(f"There is no {table} to draw: {reason}.")

    labels = [wrap(name, 26) for name in names]
    if ax is None:
        label_width = 0.06 * max(len(line) for label in labels for line in label.split("\n"))
        height = 1.3 + max(len(names), 2) * (ROW_HEIGHT + 0.04 * (line_count(labels) - 1))
        figure = new_figure(0.3 + label_width + PANEL_WIDTH * len(shown), height)
        axes = list(figure.subplots(1, len(shown), sharey=True, squeeze=False)[0])
    else:
        axes = [ax]
    for panel, name in zip(axes, shown, strict=True):
        panel.tick_params(labelsize=SMALL)
        draw[name](panel, tables[name], len(names))
    axes[0].set_yticks(range(len(names)), labels, **TICKS)
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    return finish_panels(axes, ax, show)


def _draw_false_positives(ax: Axes, runs: pd.DataFrame, n_rows: int) -> None:
    rates, by_row = runs["false_positive_rate"], runs.groupby("row")["false_positive_rate"]
    spread = 0.5 * ((by_row.cumcount() + 0.5) / by_row.transform("size") - 0.5)
    dots = ax.scatter(rates, runs["row"] + spread, s=9, color=PALETTE[0], linewidths=0, clip_on=False)
    bars = ax.barh(np.arange(n_rows), by_row.mean(), height=0.7, color=GREY, alpha=0.6, zorder=0)
    line = ax.axvline(NOMINAL_LEVEL, color="0.2", linestyle="--", linewidth=0.8)
    ax.set_xlim(0, max(2 * NOMINAL_LEVEL, 1.05 * rates.max()))
    ax.locator_params(axis="x", nbins=4, steps=[1, 5, 10])
    keys = {"relabelling": dots, "mean": bars, "nominal": line}
    _label(ax, "False positives", f"share of genes with p < {NOMINAL_LEVEL}", keys, "with false conditions")


def _draw_power(ax: Axes, power: pd.DataFrame, n_rows: int) -> None:
    from matplotlib import colormaps

    sizes = power.groupby("log2fc")
    height, colors = 0.8 / len(sizes), colormaps["viridis"](np.linspace(0.85, 0.1, len(sizes)))
    keys = {}
    for number, (size, rows) in enumerate(sizes):
        y = rows["row"] - 0.4 + height * (number + 0.5)
        keys[f"{size:g}"] = ax.barh(y, rows["power"], height, color=colors[number])
        unfound = y[rows["power"] == 0]  # Their bars have no length to show.
        ax.scatter(0 * unfound, unfound, s=8, marker="s", color=colors[number], linewidths=0, clip_on=False, zorder=3)
    _note_missing(ax, power, n_rows, "not measured")
    ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    _label(ax, "Power", "share of planted effects found", keys, "log$_2$ fold change")


def _draw_stability(ax: Axes, hits: pd.DataFrame, n_rows: int) -> None:
    keys = {}
    before: np.ndarray = np.zeros(n_rows, dtype=int)
    for name, (least, color) in CLASSES.items():
        reached = np.bincount(hits.loc[hits["stability"] >= least, "row"], minlength=n_rows)
        keys[name], before = ax.barh(np.arange(n_rows), reached - before, 0.7, left=before, color=color), reached
    _note_missing(ax, hits, n_rows, "no hits")
    ax.set_xlim(0, 1.05 * before.max())
    ax.locator_params(axis="x", nbins=4, integer=True)
    _label(ax, "Stability", "hits", keys, "left-out subjects survived")


def _note_missing(ax: Axes, table: pd.DataFrame, n_rows: int, note: str) -> None:
    for row in np.setdiff1d(np.arange(n_rows), table["row"]):
        ax.text(0.03, row, note, transform=ax.get_yaxis_transform(), va="center", color="0.4", fontsize=SMALL)


def _label(ax: Axes, title: str, unit: str, keys: dict[str, Any], legend_title: str) -> None:
    """Put the legend between the title and the panel, where it covers no row."""
    n_columns = min(len(keys), 4)
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0, "ncols": n_columns}
    small_legend(ax, list(keys.values()), list(keys), title=legend_title, handlelength=1, columnspacing=0.7, **place)
    ax.set_title(title, fontsize=9, pad=18 + 10.5 * -(-len(keys) // n_columns))
    ax.set_xlabel(unit, **LABEL)
