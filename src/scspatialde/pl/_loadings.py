from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._cohort_lookup import choose_names, clinical_variables, subject_loadings
from ..get._lookup import condition_colors
from ._panels import LABEL, TICKS, finish_panels, panels, readable
from ._style import category_colors, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_GROUPS = 12
#: Across a panel. Labels that do not fit stand upright.
MAX_CHARACTERS = 18


def loadings(
    cohort: AnnData,
    variables: str | Sequence[str] | None = None,
    *,
    subnetworks: int | str | Sequence[int | str] | None = None,
    key: str = "bsnmani",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot the subjects' loadings against clinical variables: a row for each subnetwork, a column for each variable.

    Groups have a line at their median. The loadings come from the networks alone.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.bsnmani` ran on, or a subset of it.
    variables
        Columns of ``obs``. By default the fit's outcome or event, and its covariates.
    subnetworks
        One or several, by name or by number from 1. By default all.
    key
        The tool's ``key_added``.
    ax
        Axes to draw a single subnetwork and variable on.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The first axes. The others are in its figure.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort(n_subjects=40)
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.pl.loadings(cohort, "relapse", subnetworks=1, show=False).get_xlabel()
    'relapse'
    """
    table = subject_loadings(cohort, key)
    names = choose_names(subnetworks, table, "subnetworks")
    columns = clinical_variables(cohort, key, variables) or {"": pd.Series("all", table.index, dtype="category")}
    for name, values in columns.items():
        if values.dtype == "category" and (n_groups := len(values.cat.categories)) > MAX_GROUPS:
            raise ValueError(f"`obs[{name!r}]` has {n_groups} levels, and {MAX_GROUPS} fit. Join some, or use numbers.")

    size = (1.35 + 0.6 / len(columns), 1.1 + 1.0 / len(names))
    axes = panels(ax, len(names) * len(columns), len(columns), size, "`subnetworks` and `variables`")
    for number, (panel, (name, variable)) in enumerate(zip(axes, product(names, columns), strict=True)):
        if (values := columns[variable]).dtype == "category":
            _draw_groups(panel, table[name], values, condition_colors(cohort, variable))
        else:
            panel.scatter(values, table[name], s=9, color="0.25", alpha=0.7, linewidths=0)
        if number % len(columns):
            panel.sharey(axes[number - 1])
        else:
            panel.set_ylabel(readable(name), **LABEL)
        panel.set_xlabel(wrap(variable, 22) if name == names[-1] else "", **LABEL)
        panel.tick_params(labelbottom=name == names[-1], labelleft=not number % len(columns))
    return finish_panels(axes, ax, show)


def _draw_groups(ax: Axes, loading: pd.Series, groups: pd.Series, stored_colors: dict[str, str]) -> None:
    levels = list(groups.cat.categories)
    colors = category_colors(levels, stored_colors)
    for position, level in enumerate(levels):
        values = loading[groups == level]
        x = position + 0.5 * ((np.arange(len(values)) + 0.5) / len(values) - 0.5)
        ax.scatter(x, values, s=9, color=colors[level], alpha=0.8, linewidths=0)
        ax.hlines(values.median(), position - 0.35, position + 0.35, color="black", linewidth=1)
    width = MAX_CHARACTERS // len(levels)
    upright = any(len(word) > width for level in levels for word in level.split())
    labels = [shorten(level, MAX_CHARACTERS) if upright else wrap(level, max(width, 2)) for level in levels]
    ax.set_xticks(range(len(levels)), labels, rotation=90 * upright, **TICKS)
    ax.set_xlim(-0.6, len(levels) - 0.4)
