"""Heatmaps of genes by genes, all in the order of the modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get import subnetworks as stored_subnetworks
from ..get._cohort_lookup import choose_names, gene_order, mean_network
from ._panels import LABEL, LINE, SMALL, TICKS, finish_panels, one_panel, panels, readable, spread
from ._style import PLAIN, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_NAME = 18
#: Genes are all named if that leaves each this many points.
SMALLEST_NAME = 5


def network(
    cohort: AnnData,
    subjects: str | Sequence[str] | None = None,
    *,
    network_key: str = "network",
    modules_key: str | None = "modules",
    vmax: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot a subject's network, or the mean of several, as a heatmap.

    Parameters
    ----------
    cohort
        From :func:`~scspatialde.pp.coexpression` or :func:`~scspatialde.pp.cohort_from_networks`.
    subjects
        One subject or several. By default all.
    network_key
        Key of the networks in ``obsm``.
    modules_key
        The ``key_added`` of :func:`~scspatialde.tl.modules`. If that has run, its modules order the genes and are
        boxed, and where not all names fit, the hubs are named. With None, the order is that of ``var_names``.
    vmax
        The end of the colour scale, to put several plots on one. By default the 99th percentile of the edges' sizes.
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
    >>> ssd.pl.network(cohort, show=False).get_title()
    'mean of 40 subjects'
    """
    (edges, names), genes = mean_network(cohort, subjects, network_key), gene_order(cohort, modules_key)
    panel = one_panel(ax, *_panel_size(genes))
    _draw_heatmap(panel, edges[np.ix_(genes.index, genes.index)], "edge", vmax)
    _mark_genes(panel, genes, ax)
    panel.set_title(wrap(names[0], 36) if len(names) == 1 else f"mean of {len(names)} subjects", **LABEL)
    return finish_panels([panel], ax, show)


def subnetwork(
    cohort: AnnData,
    subnetworks: int | str | Sequence[int | str] | None = None,
    *,
    key: str = "bsnmani",
    modules_key: str | None = "modules",
    vmax: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot subnetworks as heatmaps of the products of their genes' weights, with the modules boxed.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.bsnmani` ran on, or a subset of it.
    subnetworks
        One or several, by name or by number from 1. By default all.
    key
        The tool's ``key_added``.
    modules_key, vmax
        As in :func:`~scspatialde.pl.network`.
    ax
        Axes to draw a single subnetwork on.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The axes of the first. The others are in its figure.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort(n_subjects=40)
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.tl.modules(cohort)
    >>> ssd.pl.subnetwork(cohort, 2, show=False).get_title()
    'subnetwork 2'
    """
    table, genes = stored_subnetworks(cohort, key), gene_order(cohort, modules_key, key)
    names = choose_names(subnetworks, table["subnetwork"], "subnetworks")
    axes = panels(ax, len(names), 2, _panel_size(genes), "`subnetworks`")
    for panel, name in zip(axes, names, strict=True):
        weights = table.loc[table["subnetwork"] == name, "weight"].to_numpy()[genes.index]
        _draw_heatmap(panel, np.outer(weights, weights), "product of weights", vmax)
        _mark_genes(panel, genes, ax)
        panel.set_title(readable(name), **LABEL)
    return finish_panels(axes, ax, show)


def _side(genes: pd.DataFrame) -> float:
    """Return a heatmap's side in inches, which is larger if that lets a panel of markers have all its names."""
    return 3.1 if 28 < len(genes) <= 42 else 2.2


def _panel_size(genes: pd.DataFrame) -> tuple[float, float]:
    return _side(genes) + 0.95 + 0.06 * min(genes["gene"].str.len().quantile(0.9), MAX_NAME), _side(genes) + 0.6


def _draw_heatmap(ax: Axes, edges: np.ndarray, label: str, vmax: float | None) -> None:
    if vmax is not None and not vmax > 0:
        raise ValueError(f"`vmax` must be above 0, not {vmax!r}.")
    np.fill_diagonal(edges, 0)
    sizes = np.abs(edges)
    top = vmax or float(np.quantile(sizes, 0.99)) or float(sizes.max()) or 1.0
    smoothing = "nearest" if len(edges) < 300 else "auto"
    # With a fixed aspect, the layout would clip the names.
    image = ax.imshow(edges, cmap="RdBu_r", vmin=-top, vmax=top, aspect="auto", interpolation=smoothing)
    bar = ax.figure.colorbar(image, ax=ax, shrink=0.6, extend="both" if top < sizes.max() else "neither")
    bar.set_label(label, **TICKS)
    bar.ax.tick_params(labelsize=SMALL)
    ax.set(xticks=[], yticks=[], frame_on=False)


def _mark_genes(ax: Axes, genes: pd.DataFrame, given: Axes | None) -> None:
    width, height = 72 * (np.full(2, _side(genes)) if given is None else np.divide(ax.bbox.size, ax.figure.dpi))
    _name_genes(ax, genes.reset_index(drop=True), height)
    _box_modules(ax, genes.reset_index(drop=True), width)


def _name_genes(ax: Axes, genes: pd.DataFrame, points: float) -> None:
    """Name all genes if they fit along this many ``points``; otherwise the hubs, or every so many."""
    names = pd.Series([shorten(name, MAX_NAME) for name in genes["gene"]])
    room, n_lines = points / len(genes), max(int(points / LINE), 1)
    if room >= SMALLEST_NAME or not genes["hub"].any():
        named = names.iloc[:: 1 if room >= SMALLEST_NAME else -(-len(genes) // n_lines)]
        size = min(SMALL, 0.95 * points / len(named))
        ax.set_yticks(named.index, named, fontsize=size, **PLAIN)
        ax.tick_params(length=0 if len(named) == len(names) else 2, pad=2)
        return
    hubs = genes[genes["hub"]].groupby("module", observed=True).cumcount().nsmallest(n_lines).index.sort_values()
    line = {"arrowstyle": "-", "linewidth": 0.4, "relpos": (1, 0.5), "shrinkA": 0, "shrinkB": 0}
    style = {"xycoords": ax.get_yaxis_transform(), "ha": "right", "va": "center", "annotation_clip": False, **TICKS}
    for row, height in zip(hubs, spread(hubs.to_numpy(), (SMALL + 0.7) / room, 0, len(genes) - 1), strict=True):
        ax.annotate(names[row], (0, row), (-0.08, height), arrowprops=line, **style)


def _box_modules(ax: Axes, genes: pd.DataFrame, points: float) -> None:
    from matplotlib.patches import Rectangle

    blocks = genes.groupby("module", observed=True).indices
    if not blocks:
        ax.set_xlabel(f"{len(genes)} genes, in the same order", **TICKS)
        return
    for rows in blocks.values():
        corner = (rows[0] - 0.5, rows[0] - 0.5)
        ax.add_patch(Rectangle(corner, len(rows), len(rows), fill=False, color="black", linewidth=0.6, clip_on=False))
    names = sorted(blocks, key=lambda name: blocks[name][0])
    gap = len(genes) * min(LINE / points, 1 / len(names))
    centres = spread(np.array([blocks[name].mean() for name in names]), gap, -0.5, len(genes) - 0.5)
    ax.set_xticks(centres, [name.removeprefix("module_") for name in names], **TICKS)
    ax.tick_params(axis="x", length=0, pad=3)
    ax.set_xlabel("module", **TICKS)
