from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._lookup import (
    accepts_lazy,
    cell_values,
    condition_colors,
    gene_samples,
    label_text,
    order_conditions,
    time_order,
)
from ._gene_labels import headline_inches, label_gene
from ._sections import color_scale, draw_section, section_grid
from ._style import GREY, PLAIN, as_numbers, condition_palette, finish, longest_word, new_figure, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

PANEL_INCHES = 1.1
#: With more groups, their names stand upright and only some conditions get a row of sections.
MAX_GROUPS = 5
MAX_TICKS = 24


@accepts_lazy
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
    unadjusted. Lines join a subject's conditions and times.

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
        Sections to draw for each condition: the largest of each subject first or, with a ``time_key``, one for each
        time. With 0, none. Of more than five conditions, five are drawn.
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
    subjects, results = gene_samples(adata, gene, key, split)
    conditions = order_conditions(subjects["condition"], results.comparisons)
    order = [subjects["condition"].map(conditions.index).astype(int), time_order(adata, results.params, subjects)]
    subjects = subjects.assign(group=subjects.groupby(order).ngroup())
    ticks = _group_labels(subjects)
    width, height = 1.6 + 0.9 * min(len(ticks), MAX_GROUPS), 3.4 + headline_inches(results, gene)
    if len(ticks) > MAX_GROUPS:
        height += 0.06 * ticks.str.len().max()

    if ax is not None:
        show = bool(show)
    elif max_sections < 1:
        ax = new_figure(width, height).add_subplot()
    else:
        cells, label = cell_values(adata, gene, key, results.name, use_field=color == "field")
        cells = cells[cells["condition"].isin(conditions) & cells["subject"].isin(subjects["subject"])]
        if cells.empty:
            raise ValueError(
                "No cell has a subject and condition of the results, as after renaming them. Run the tool again, or "
                "pass `max_sections=0` to draw the subjects alone."
            )
        present = sorted(cells["condition"].unique(), key=conditions.index)
        shown = _evenly(present, MAX_GROUPS)
        choose = _choose_sections
        if "time" in cells:
            cells, choose = cells.assign(order=time_order(adata, results.params, cells)), _choose_visits
        rows = {name: choose(cells[cells["condition"] == name], max_sections) for name in shown}
        widths = [width, PANEL_INCHES * max(len(row) for row in rows.values()) + 1.1]
        figure = new_figure(sum(widths), max((PANEL_INCHES + 0.35) * len(rows), height))
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=widths)[0]
        ax = left.add_subplot()
        _draw_sections(right, rows, label, signed=color == "field")

    condition_key = results.params["condition_key"]
    _draw_subjects(ax, subjects, condition_palette(conditions, condition_colors(adata, condition_key)))
    named = ticks.iloc[:: -(-len(ticks) // MAX_TICKS)]
    ax.set_xticks(named.index, named, fontsize=8, rotation=90 * (len(ticks) > MAX_GROUPS), **PLAIN)
    if as_numbers(conditions) is not None:
        ax.set_xlabel(wrap(condition_key, 30), **PLAIN)
    label_gene(ax, results, gene)
    return finish(ax, show)


def _group_labels(subjects: pd.DataFrame) -> pd.Series:
    """Name each place on the axis: a condition, or a condition and a time."""
    first = subjects.groupby("group").first()
    upright, width = len(first) > MAX_GROUPS, np.clip(longest_word(first["condition"]), 14, 17)
    labels = [shorten(name, 18) if upright else wrap(name, width) for name in first["condition"]]
    if "time" in first:
        between, times = ", " if upright else "\n", [shorten(label_text(time), 14) for time in first["time"]]
        labels = [label + between + time for label, time in zip(labels, times, strict=True)]
    return pd.Series(labels)


def _evenly(items: list[Any], most: int) -> list[Any]:
    return [items[round(each)] for each in np.linspace(0, len(items) - 1, min(len(items), most))]


def _draw_subjects(ax: Axes, subjects: pd.DataFrame, colors: dict[str, str]) -> None:
    from matplotlib.lines import Line2D

    main = "adjusted" if subjects["adjusted"].notna().any() else "unadjusted"
    groups = subjects.groupby("group")
    spread = 0.3 * ((groups.cumcount() + 0.5) / groups["subject"].transform("size") - 0.5)
    subjects, first = subjects.assign(x=subjects["group"] + spread), groups.first()
    color = [colors[name] for name in subjects["condition"]]

    for _, visits in subjects.sort_values("x").groupby("subject", observed=True):
        ax.plot(visits["x"], visits[main], color=GREY, linewidth=0.6, zorder=0)
    for position, mean in groups[main].mean().items():
        ax.hlines(mean, position - 0.25, position + 0.25, color=colors[first["condition"][position]], linewidth=1)
    ax.scatter(subjects["x"], subjects["unadjusted"], s=24, facecolors="none", edgecolors=color, linewidths=0.6)
    handles = {"unadjusted": "none"}
    if main == "adjusted":
        ax.scatter(subjects["x"], subjects["adjusted"], s=28, c=color, linewidths=0)
        handles = {"adjusted": "0.3"} | handles

    markers = [Line2D([], [], marker="o", markersize=4, linestyle="", mec="0.3", mfc=fill) for fill in handles.values()]
    ax.legend(markers, handles, loc="upper center", ncols=2, fontsize=7, frameon=False, handletextpad=0, borderpad=0)
    ax.margins(y=0.15)
    ax.set_xlim(-0.5, len(first) - 0.5)


def _choose_sections(cells: pd.DataFrame, most: int) -> list[pd.DataFrame]:
    sizes = cells.groupby(["subject", "section"], observed=True).size().sort_values(ascending=False, kind="stable")
    rank = sizes.groupby("subject", observed=True).cumcount().sort_values(kind="stable")
    chosen = rank.index.get_level_values("section").unique()[:most].sort_values()
    return [cells[cells["section"] == section] for section in chosen]


def _choose_visits(cells: pd.DataFrame, most: int) -> list[pd.DataFrame]:
    """Take a section at each time, from the subject with the most visits where it has one."""
    n_visits = cells.groupby("subject", observed=True)["order"].transform("nunique")
    chosen = []
    for order in _evenly(sorted(cells["order"].unique()), most):
        visit = cells[cells["order"] == order]
        subject, time = visit.loc[n_visits[visit.index].idxmax(), ["subject", "time"]]
        (section,) = _choose_sections(visit[visit["subject"] == subject], 1)
        chosen.append(section.assign(section=f"{subject}, {time}"))
    return chosen


def _draw_sections(figure: SubFigure, rows: dict[str, list[pd.DataFrame]], label: str, *, signed: bool) -> None:
    """Draw a row of sections for each condition, on one colour scale."""
    scale = color_scale(np.concatenate([section["value"] for row in rows.values() for section in row]), signed=signed)
    axes = section_grid(figure, len(rows), max(len(row) for row in rows.values()))
    for row_axes, (condition, row) in zip(axes, rows.items(), strict=True):
        row_axes[0].set_ylabel(wrap(condition, 18), fontsize=8, **PLAIN)
        for ax, section in zip(row_axes, row, strict=False):
            draw_section(ax, section, scale.to_rgba(section["value"].to_numpy()), PANEL_INCHES)
    figure.colorbar(
        scale, ax=axes, label=label, shrink=min(0.7, 1.5 / len(rows)), aspect=25, extend="both" if signed else "max"
    )
