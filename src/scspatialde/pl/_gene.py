from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get import subject_expression
from ..get._lookup import (
    SplitResults,
    cell_values,
    condition_colors,
    label_text,
    order_conditions,
    split_results,
    time_order,
)
from ._sections import color_scale, draw_section, section_grid
from ._style import GREY, PLAIN, category_colors, finish, new_figure, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

PANEL_INCHES = 1.1
#: With more groups, their names stand upright and only some conditions get a row of sections.
MAX_GROUPS = 5
MAX_TICKS, MAX_HEADLINES = 24, 4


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
        Sections to draw for each condition: the largest of each subject first. With 0, none. Of more than five
        conditions, five are drawn.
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
    conditions = order_conditions(subjects["condition"], results.comparisons)
    subjects = _number_groups(subjects, conditions)
    width = 1.6 + 0.9 * min(subjects["group"].nunique(), MAX_GROUPS)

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
        present = sorted(cells["condition"].unique(), key=conditions.index)
        shown = [present[round(each)] for each in np.linspace(0, len(present) - 1, min(len(present), MAX_GROUPS))]
        rows = {name: _choose_sections(cells[cells["condition"] == name], max_sections) for name in shown}
        widths = [width, PANEL_INCHES * max(len(row) for row in rows.values()) + 1.1]
        figure = new_figure(sum(widths), max((PANEL_INCHES + 0.35) * len(rows), 3.4))
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=widths)[0]
        ax = left.add_subplot()
        _draw_sections(right, rows, label, signed=color == "field")

    _draw_subjects(ax, subjects, category_colors(conditions, condition_colors(adata, results.params["condition_key"])))
    ax.set_ylabel("log$_2$ intensity" if results.has_intensities else "log$_2$ counts per cell")
    ax.set_title(_headline(results, gene), fontsize=9, **PLAIN)
    return finish(ax, show)


def _headline(results: SplitResults, gene: str) -> str:
    compared = results.comparisons["compared"].to_numpy(dtype=object)
    rows = results.table[results.table["gene"] == gene]
    brief = all(compared) and len(set(compared)) == len(compared)
    rows = rows.assign(name=compared if brief else rows["contrast"])
    shown = rows if len(rows) <= MAX_HEADLINES else rows.sort_values("pval", kind="stable")[: MAX_HEADLINES - 1]
    lines = [wrap(results.title(gene), 32)]
    for row in shown.itertuples():
        effect = "" if np.isnan(row.log2fc) else f"log2FC {row.log2fc:.2f}, "
        result = row.status if np.isnan(row.pval) else f"{effect}padj {row.padj:.2g}"
        lines.append(result if brief and len(rows) == 1 else wrap(f"{shorten(row.name, 44)}: {result}", 48))
    return "\n".join(lines + [f"and {len(rows) - len(shown)} more contrasts"] * (len(shown) < len(rows)))


def _number_groups(subjects: pd.DataFrame, conditions: list[str]) -> pd.DataFrame:
    """Give each condition, or each condition and time, its place on the axis."""
    keys = [subjects["condition"].map(conditions.index).astype(int), time_order(subjects)]
    return subjects.assign(group=subjects.groupby(keys).ngroup())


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
    ticks, upright = first[:: -(-len(first) // MAX_TICKS)], len(first) > MAX_GROUPS
    labels = [shorten(name, 18) if upright else wrap(name, 14) for name in ticks["condition"]]
    if "time" in ticks:
        between = ", " if upright else "\n"
        labels = [label + between + label_text(time) for label, time in zip(labels, ticks["time"], strict=True)]
    ax.set_xticks(ticks.index, labels, fontsize=8, rotation=90 * upright, **PLAIN)


def _choose_sections(cells: pd.DataFrame, most: int) -> list[pd.DataFrame]:
    sizes = cells.groupby(["subject", "section"], observed=True).size().sort_values(ascending=False, kind="stable")
    rank = sizes.groupby("subject", observed=True).cumcount().sort_values(kind="stable")
    chosen = rank.index.get_level_values("section").unique()[:most].sort_values()
    return [cells[cells["section"] == section] for section in chosen]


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
