from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._lookup import accepts_lazy, condition_colors, gene_samples, order_conditions, time_order
from ._gene_labels import headline_inches, label_gene
from ._panels import small_legend
from ._style import (
    PALETTE,
    PLAIN,
    as_numbers,
    category_colors,
    condition_palette,
    finish,
    longest_word,
    new_figure,
    shorten,
    wrap,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Letters that fit along the axis, and labels that do if they stand upright.
AXIS_LETTERS, MAX_TICKS = 54, 24
#: Means are drawn if this share of the samples have a replicate at their place.
MIN_REPLICATED = 0.75
#: Numbers get their own ticks if no two are closer than this share of the axis.
TICK_GAP = 0.1
MAX_LEGEND_ROWS = 16


@accepts_lazy
def trajectory(
    adata: AnnData,
    gene: str,
    *,
    key: str = "spatialdenet",
    split: str | None = None,
    values: Literal["adjusted", "unadjusted"] | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot a gene over time, or over the conditions, with a line for each subject.

    With a ``time_key`` the colours are the conditions. Otherwise the conditions are on the axis, and up to eight paired
    subjects get a colour each. Thick lines join the means, unless over a quarter of the samples are alone at their
    place. Numeric times and doses are drawn to scale.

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
    values
        By default ``"adjusted"`` for the tissue that each subject gave, as the test compared them. The published
        variant has only ``"unadjusted"``.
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
    >>> adata = ssd.datasets.time_course(n_subjects=2, n_cells=200, n_genes=50)
    >>> labels = {"reference": "control", "subject_key": "subject", "library_key": "section"}
    >>> ssd.tl.spatialdenet(adata, "condition", **labels, time_key="day")
    >>> ssd.pl.trajectory(adata, "gene0", show=False).get_xticks().tolist()
    [0.0, 3.0, 7.0]
    """
    samples, results = gene_samples(adata, gene, key, split)
    known = [name for name in ("adjusted", "unadjusted") if samples[name].notna().any()]
    if values not in (None, *known):
        raise ValueError(f"`values` must be {' or '.join(map(repr, known))} for these results, not {values!r}.")
    column, params = values or known[0], results.params
    conditions = order_conditions(samples["condition"], results.comparisons)

    if over_time := "time" in samples:
        places, hue = samples["time"].astype(object), "condition"
        steps = list(places.iloc[np.argsort(time_order(adata, params, samples), kind="stable")].unique())
        colors = condition_palette(conditions, condition_colors(adata, params["condition_key"]))
    else:
        places, steps, hue = samples["condition"].astype(object), conditions, "subject"
        subjects = samples["subject"].unique()
        paired = samples.drop_duplicates(["subject", "condition"])["subject"].duplicated().any()
        told_apart = paired and len(subjects) <= len(PALETTE)
        colors = category_colors(subjects, condition_colors(adata, params["subject_key"])) if told_apart else {}
    numbers = as_numbers(steps)
    to_scale = numbers is not None and len(steps) > 1
    upright = not to_scale and len(steps) * (longest_word(steps) + 1) > AXIS_LETTERS
    position = pd.Series(numbers if to_scale else np.arange(len(steps)), steps)
    # A subject has several samples at one place if a covariate of its sections divides them.
    visits = samples.assign(x=places.map(position), y=samples[column])
    visits = visits.groupby(["condition", "subject", "x"], observed=True, as_index=False)["y"].mean()

    if ax is None:
        legend = 0.06 * max((len(shorten(name, 22)) + 8 for name in colors), default=0)
        ax = new_figure(4.2 + legend, 3.4 + headline_inches(results, gene) + 0.9 * upright).add_subplot()
    elif show is None:
        show = False
    _draw_lines(ax, visits, hue, colors)
    _label_steps(ax, position, to_scale=to_scale, upright=upright)
    ax.set_xlabel(wrap(params["time_key" if over_time else "condition_key"], 40), **PLAIN)
    label_gene(ax, results, gene)
    if column == "unadjusted":
        ax.set_ylabel(f"{ax.get_ylabel()}, unadjusted")
    _add_legend(ax, colors, params[f"{hue}_key"])
    return finish(ax, show)


def _draw_lines(ax: Axes, visits: pd.DataFrame, hue: str, colors: dict[str, str]) -> None:
    """Draw the subjects, and the means: one line for each condition if those are the ``hue``, and else one for all."""
    for name, group in visits.groupby(hue, observed=True):
        color = colors.get(name, PALETTE[0])
        for _, own in group.sort_values("x").groupby("subject", observed=True):
            ax.plot(own["x"], own["y"], color=color, linewidth=0.7, marker="o", markersize=4, mew=0, alpha=0.8)
    replicated = visits.duplicated(["condition", "x"], keep=False)
    if replicated.mean() < MIN_REPLICATED:
        return
    for name, group in visits.groupby(hue, observed=True) if hue == "condition" else [("", visits)]:
        means = group.groupby("x")["y"].mean()
        ax.plot(means.index, means, color=colors.get(name, "0.55"), linewidth=3, zorder=1)


def _label_steps(ax: Axes, position: pd.Series, *, to_scale: bool, upright: bool) -> None:
    if to_scale:
        if np.diff(position).min() >= TICK_GAP * np.ptp(position):
            ax.set_xticks(position, position.index, **PLAIN)
    else:
        shown, width = position.iloc[:: -(-len(position) // MAX_TICKS)], AXIS_LETTERS // len(position) - 1
        labels = [shorten(name, 20) if upright else wrap(name, width) for name in shown.index]
        ax.set_xticks(shown, labels, rotation=90 * upright, **PLAIN)
        ax.set_xlim(-0.5, len(position) - 0.5)
    ax.tick_params(labelsize=8)


def _add_legend(ax: Axes, colors: dict[str, str], title: str) -> None:
    from matplotlib.lines import Line2D

    if not 0 < len(colors) <= MAX_LEGEND_ROWS:
        return
    handles = [Line2D([], [], color=color, marker="o", markersize=3.5, linewidth=1) for color in colors.values()]
    legend = small_legend(ax, handles, [""] * len(colors), title=" ", loc="upper left", bbox_to_anchor=(1, 1))
    legend.get_title().set(text=wrap(title, 22), **PLAIN)
    for text, name in zip(legend.get_texts(), colors, strict=True):
        text.set(text=shorten(name, 22), **PLAIN)
