from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get import subject_expression
from ..get._lookup import SplitResults, cell_values, condition_colors, split_results
from ._style import GREY, PALETTE, PLAIN, finish, new_figure, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

PANEL_INCHES = 1.5


def gene(
    adata: AnnData,
    gene: str,
    *,
    key: str = "spatialdenet",
    split: str | None = None,
    color: Literal["expression", "field"] = "expression",
    max_sections: int = 4,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot a gene with a point for each subject, beside its expression in the sections.

    Filled points are adjusted for the tissue that each subject gave; they are what the test compared. Open points are
    unadjusted. Lines join a subject's conditions.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.spatialdenet` ran on.
    gene
        The gene.
    key
        The tool's ``key_added``.
    split
        The level of ``split_by``, if there are several.
    color
        What the sections show: the gene's expression, or its fitted field.
    max_sections
        Sections to draw for each condition: the largest of each subject first. With 0, none.
    ax
        Axes on which to draw the subjects alone, without sections.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The axes of the subjects. The others are in its figure.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ax = ssd.pl.gene(adata, "gene0", show=False)
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['control', 'treated']
    """
    if color not in ("expression", "field"):
        raise ValueError(f"`color` must be 'expression' or 'field', not {color!r}.")
    subjects, results = subject_expression(adata, gene, key=key), split_results(adata, key, split)
    subjects = subjects[subjects["split"] == results.name]
    if subjects["unadjusted"].isna().all():
        status = results.table.loc[results.table["gene"] == gene, "status"].iloc[0]
        raise ValueError(f"There is nothing to draw for {results.title(repr(gene))}: its status is {status!r}.")
    conditions = list(subjects["condition"].unique())
    width = 1.6 + 0.9 * len(conditions)

    if ax is not None:
        show = bool(show)
    elif max_sections < 1:
        ax = new_figure(width, 3.4).add_subplot()
    else:
        cells, label = cell_values(adata, gene, key, results.name, use_field=color == "field")
        cells = cells[cells["condition"].isin(conditions) & cells["subject"].isin(subjects["subject"])]
        if cells.empty:
            raise ValueError(
                "No cell has a subject and condition of the results, as after renaming them. Run the tool again, or "
                "pass `max_sections=0` to draw the subjects alone."
            )
        rows = {name: _choose_sections(cells[cells["condition"] == name], max_sections) for name in conditions}
        widths = [width, PANEL_INCHES * max(len(row) for row in rows.values()) + 1.1]
        figure = new_figure(sum(widths), (PANEL_INCHES + 0.25) * len(conditions))
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=widths)[0]
        ax = left.add_subplot()
        _draw_sections(right, rows, label, signed=color == "field")

    colors = dict(zip(conditions, cycle(PALETTE))) | condition_colors(adata, results.params["condition_key"])
    _draw_subjects(ax, subjects, conditions, colors)
    ax.set_title(_headline(results, gene), fontsize=9, **PLAIN)
    return finish(ax, show)


def _headline(results: SplitResults, gene: str) -> str:
    rows = results.table[results.table["gene"] == gene]
    lines = [wrap(results.title(gene), 32)]
    for compared, row in zip(results.comparisons["compared"], rows.itertuples(), strict=True):
        result = row.status if np.isnan(row.pval) else f"log2FC {row.log2fc:.2f}, padj {row.padj:.2g}"
        lines.append(result if len(rows) == 1 else wrap(f"{compared}: {result}", 48))
    return "\n".join(lines)


def _draw_subjects(ax: Axes, subjects: pd.DataFrame, conditions: list[str], colors: dict[str, str]) -> None:
    from matplotlib.lines import Line2D

    main = "adjusted" if subjects["adjusted"].notna().any() else "unadjusted"
    groups = subjects.groupby("condition", observed=True)["subject"]
    spread = 0.3 * ((groups.cumcount() + 0.5) / groups.transform("size") - 0.5)
    subjects = subjects.assign(x=[conditions.index(name) for name in subjects["condition"]] + spread)
    color = [colors[name] for name in subjects["condition"]]

    for _, visits in subjects.groupby("subject", observed=True):
        ax.plot(visits["x"], visits[main], color=GREY, linewidth=0.6, zorder=0)
    for position, name in enumerate(conditions):
        mean = subjects.loc[subjects["condition"] == name, main].mean()
        ax.hlines(mean, position - 0.25, position + 0.25, color=colors[name], linewidth=1)
    ax.scatter(subjects["x"], subjects["unadjusted"], s=24, facecolors="none", edgecolors=color, linewidths=0.6)
    handles = {"unadjusted": "none"}
    if main == "adjusted":
        ax.scatter(subjects["x"], subjects["adjusted"], s=28, c=color, linewidths=0)
        handles = {"adjusted": "0.3"} | handles

    markers = [Line2D([], [], marker="o", markersize=4, linestyle="", mec="0.3", mfc=fill) for fill in handles.values()]
    ax.legend(markers, handles, loc="upper center", ncols=2, fontsize=7, frameon=False, handletextpad=0, borderpad=0)
    ax.margins(y=0.15)
    ax.set(xlim=(-0.5, len(conditions) - 0.5), ylabel="log$_2$ counts per cell")
    ax.set_xticks(range(len(conditions)), [wrap(name, 14) for name in conditions], fontsize=8, **PLAIN)


def _choose_sections(cells: pd.DataFrame, most: int) -> list[pd.DataFrame]:
    sizes = cells.groupby(["subject", "section"], observed=True).size().sort_values(ascending=False, kind="stable")
    rank = sizes.groupby("subject", observed=True).cumcount().sort_values(kind="stable")
    chosen = rank.index.get_level_values("section").unique()[:most].sort_values()
    return [cells[cells["section"] == section] for section in chosen]


def _draw_sections(figure: SubFigure, rows: dict[str, list[pd.DataFrame]], label: str, *, signed: bool) -> None:
    """Draw a row of sections for each condition, on one colour scale."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    drawn = [section for row in rows.values() for section in row]
    values = np.abs(np.concatenate([section["value"] for section in drawn]))
    top = float(np.nanquantile(values, 0.99)) or float(np.nanmax(values)) or 1.0
    scale = ScalarMappable(Normalize(-top * signed, top), "RdBu_r" if signed else "viridis")

    axes = figure.subplots(len(rows), max(len(row) for row in rows.values()), squeeze=False)
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], frame_on=False)
        ax.set_aspect("equal", adjustable="datalim")
    for row_axes, (condition, row) in zip(axes, rows.items(), strict=True):
        row_axes[0].set_ylabel(wrap(condition, 20), fontsize=9, **PLAIN)
        for ax, section in zip(row_axes, row, strict=False):
            size = np.clip(5500 / len(section), 0.3, 30)
            colors = scale.to_rgba(section["value"].to_numpy())
            ax.scatter(section["x"], section["y"], c=colors, s=size, linewidths=0, rasterized=True)
            ax.invert_yaxis()  # As in the tissue's image, and in squidpy.
            ax.set_title(wrap(section["section"].iloc[0], 22), fontsize=8, pad=2, **PLAIN)
    figure.colorbar(scale, ax=axes, label=label, shrink=0.7, aspect=25, extend="both" if signed else "max")
