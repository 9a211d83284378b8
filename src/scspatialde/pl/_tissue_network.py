from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._lookup import accepts_lazy, choose_label
from ..get._network_view import NetworkView, network_view
from ._sections import color_scale, draw_section, section_grid
from ._style import GREY, PALETTE, PLAIN, RASTERISE_ABOVE, category_colors, finish, new_figure, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

WIDTH, NETWORK_HEIGHT, LARGEST_PANEL = 5.0, 3.2, 2.0
MAX_SECTIONS = 36
#: Each round of the palette gets another shape. More categories than they tell apart get no legend.
MARKERS = "os^Dv"


@accepts_lazy
def tissue_network(
    adata: AnnData,
    color: str | None = None,
    *,
    sections: str | Sequence[str] | None = None,
    key: str = "spatialdenet",
    split: str | None = None,
    network_key: str | None = None,
    spatial_key: str = "spatial",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot the tissue network, above its nodes on the sections.

    Nodes stand at their first two components, so that alike tissue is close, and their area follows their number of
    cells. Where the conditions mix, the model can compare like with like.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.pp.tissue_network` or :func:`~scspatialde.tl.spatialdenet` ran on, or a
        subset of it.
    color
        A column of ``obs``, such as the condition, for each node's commonest label or mean; or a gene, for its fitted
        field. By default the section.
    sections
        The sections to draw: by default all, or 36 of them, evenly spaced. With ``[]``, none. The network always has
        all.
    key
        The ``key_added`` of :func:`~scspatialde.tl.spatialdenet`.
    split
        For a field: the level of ``split_by``, if there are several.
    network_key
        The network's ``key_added``. By default the network of the results under ``key``, or ``"tissue_network"``.
    spatial_key
        Key of the coordinates in ``obsm``.
    ax
        Axes on which to draw the network alone, without sections.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The axes of the network. The others are in its figure.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_subjects=2, n_cells=500, n_genes=100)
    >>> ssd.pp.tissue_network(adata, library_key="section")
    >>> ax = ssd.pl.tissue_network(adata, "condition", show=False)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['control', 'treated']
    """
    from matplotlib.colors import to_rgba_array

    view = network_view(adata, color, key=key, split=split, network_key=network_key, spatial_key=spatial_key)
    names = _choose_sections(view.nodes["section"], sections)
    if ax is not None:
        show, names = bool(show), []
    elif not names:
        ax = new_figure(WIDTH, NETWORK_HEIGHT).add_subplot()
    else:
        n_columns = min(len(names), max(3, int(np.ceil(np.sqrt(len(names))))))
        n_rows, inches = -(-len(names) // n_columns), min(WIDTH / n_columns, LARGEST_PANEL)
        title_lines = max(wrap(name, int(14 * inches)).count("\n") + 1 for name in names)
        heights = [NETWORK_HEIGHT, n_rows * (inches + 0.12 * title_lines)]
        top, bottom = new_figure(WIDTH, sum(heights)).subfigures(2, squeeze=False, height_ratios=heights)[:, 0]
        ax = top.add_subplot()

    values = view.nodes["value"]
    if is_label := isinstance(values.dtype, pd.CategoricalDtype):
        palette = category_colors(values.cat.categories, view.stored_colors)
        codes = values.cat.codes.to_numpy()
        colors, shapes = to_rgba_array([*palette.values(), GREY])[codes], _shape(np.maximum(codes, 0))
        _add_legend(ax, palette, view.label)
    else:
        scale = color_scale(values.to_numpy(), signed=view.is_field)
        if not view.is_field:
            scale.set_clim(values.min(), values.max())
        colors, shapes = scale.to_rgba(values.to_numpy()), np.zeros(len(values), dtype=int)
        colors[values.isna()] = to_rgba_array(GREY)
        bar = ax.figure.colorbar(scale, ax=ax, shrink=0.8, aspect=25, extend="both" if view.is_field else "neither")
        bar.set_label(wrap(view.label, 40), fontsize=8, **PLAIN)
        bar.ax.tick_params(labelsize=8)
    _draw_network(ax, view, colors, shapes)
    if names:
        _draw_sections(bottom, view, names, colors, (n_rows, n_columns), inches, shaded=is_label)
    return finish(ax, show)


def _choose_sections(known: pd.Series, sections: str | Sequence[str] | None) -> list[str]:
    if sections is None:
        names = known.cat.categories
        return list(names[np.linspace(0, len(names) - 1, min(len(names), MAX_SECTIONS)).round().astype(int)])
    return [choose_label(name, known, "sections") for name in ([sections] if isinstance(sections, str) else sections)]


def _shape(code: np.ndarray | int) -> np.ndarray:
    return np.asarray(code) // len(PALETTE) % len(MARKERS)


def _add_legend(ax: Axes, palette: dict[str, str], title: str) -> None:
    from matplotlib.lines import Line2D

    if len(palette) > len(MARKERS) * len(PALETTE):
        return
    handles = [
        Line2D([], [], marker=MARKERS[_shape(code)], markersize=4, linestyle="", color=color)
        for code, color in enumerate(palette.values())
    ]
    few = len(palette) <= 6
    legend = ax.legend(
        handles,
        [""] * len(handles),
        title=" ",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(palette) // 20),
        fontsize=7 if few else 6,
        frameon=False,
        handletextpad=0,
        columnspacing=0.5,
        labelspacing=0.35,
        borderaxespad=0,
    )
    legend.get_title().set(text=wrap(title, 22), fontsize=8, **PLAIN)
    for text, name in zip(legend.get_texts(), palette, strict=True):
        text.set(text=wrap(name, 22) if few else shorten(name, 28 if len(palette) <= 20 else 18), **PLAIN)


def _draw_network(ax: Axes, view: NetworkView, colors: np.ndarray, shapes: np.ndarray) -> None:
    from matplotlib.collections import LineCollection

    n_nodes, flat = len(view.nodes), view.features.shape[1] == 1
    xy = np.column_stack([view.features[:, 0], view.nodes["section"].cat.codes if flat else view.features[:, 1]])
    lines = LineCollection(list(xy[view.links]), colors="0.6", linewidths=0.25, alpha=0.4, zorder=0, in_layout=False)
    lines.set_rasterized(len(view.links) > RASTERISE_ABOVE)
    ax.add_collection(lines)
    relative_size = (view.nodes["n_cells"] / view.nodes["n_cells"].mean()).to_numpy()
    sizes = np.clip(6000 / n_nodes, 2, 30) * np.clip(relative_size, 0.2, 5)
    # Shuffled, so that the last section does not cover the others.
    order = np.random.default_rng(0).permutation(n_nodes)
    for shape in np.unique(shapes):
        rows = order[shapes[order] == shape]
        points = ax.scatter(xy[rows, 0], xy[rows, 1], sizes[rows], colors[rows], marker=MARKERS[shape])
        points.set(edgecolor="0.3", linewidth=0.2, rasterized=n_nodes > RASTERISE_ABOVE)
    ax.set(xticks=[], yticks=[])
    ax.set_xlabel("component 1", fontsize=8)
    ax.set_ylabel("section" if flat else "component 2", fontsize=8)
    ax.set_title(f"{n_nodes:,} nodes, {len(view.links):,} links", fontsize=9)


def _draw_sections(
    figure: SubFigure,
    view: NetworkView,
    names: list[str],
    colors: np.ndarray,
    grid: tuple[int, int],
    inches: float,
    *,
    shaded: bool,
) -> None:
    """Draw each cell in its node's colour, and a dot at each node's centre. Shades tell nodes of one colour apart."""
    if shaded:
        paler = 0.15 + 0.7 * (np.arange(len(colors)) * (np.sqrt(5) - 1) / 2 % 1)
        colors = colors + paler[:, None] * (1 - colors)
    for ax, name in zip(section_grid(figure, *grid).flat, names, strict=False):
        cells = view.cells[view.cells["section"] == name]
        draw_section(ax, cells, colors[cells["node"]], inches)
        centres = cells.groupby("node")[["x", "y"]].mean()
        size = min(1.5, 40 / len(centres)) * inches**2
        ax.scatter(centres["x"], centres["y"], s=size, color="0.15", linewidths=0, rasterized=True)
