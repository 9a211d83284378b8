from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._cohort_lookup import fit_params, risk_groups
from ..get._lookup import condition_colors
from ._panels import COLUMN_WIDTH, LABEL, LINE, TICKS, finish_panels, one_panel, small_legend
from ._style import category_colors, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STYLES = {"low": "-", "high": "--"}
#: In points below the axes.
TABLE_TOP = 34


def kaplan_meier(
    cohort: AnnData, key: str = "cross_validate", *, ax: Axes | None = None, show: bool | None = None
) -> Axes:
    """Plot the survival of the out-of-fold risk groups, with 95% bands, censoring marks and the numbers at risk.

    The groups include the covariates' part of the risk. The p-value is the stored one, from shuffles of the outcomes,
    and is left out if subjects or outcomes have changed since.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.cross_validate` ran on, with ``duration`` and ``event``.
    key
        The tool's ``key_added``.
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
    >>> ssd.tl.cross_validate(cohort, duration="months", event="died", baselines=[], n_folds=2)
    >>> ssd.pl.kaplan_meier(cohort, show=False).get_xlabel()
    'months'
    """
    subjects, pval = risk_groups(cohort, key)
    groups = {name: group for name in STYLES if len(group := subjects[subjects["group"] == name])}
    colors = category_colors(STYLES, condition_colors(cohort, f"{key}_risk"))

    panel = one_panel(ax, COLUMN_WIDTH, 3.2)
    handles = [_draw_curve(panel, group, colors[name], STYLES[name]) for name, group in groups.items()]
    small_legend(panel, handles, [f"{name} risk" for name in groups], loc="best")
    end = subjects["duration"].max()
    panel.set(xlim=(-0.06 * end, 1.03 * end), ylim=(0, 1.03))
    panel.locator_params(axis="x", nbins=6)
    panel.set_xticks([time for time in panel.get_xticks() if 0 <= time <= end])
    panel.set_xlabel(shorten(fit_params(cohort, key, "cross_validate")["duration"], 44), **LABEL)
    panel.set_ylabel("share without the event", **LABEL)
    test = "" if pval is None else f"\none-sided permutation log-rank p = {pval:.2g}"
    panel.set_title(f"out-of-fold risk groups{test}", **LABEL)
    _count_at_risk(panel, groups, colors)
    return finish_panels([panel], ax, show)


def _draw_curve(ax: Axes, group: pd.DataFrame, color: str, linestyle: str) -> object:
    from lifelines import KaplanMeierFitter  # Slow to import.

    fit = KaplanMeierFitter().fit(group["duration"], group["event"])
    censored = group.loc[~group["event"], "duration"].to_numpy()
    (line,) = ax.step(fit.timeline, fit.survival_function_.iloc[:, 0], where="post", color=color, linestyle=linestyle)
    low, high = fit.confidence_interval_.to_numpy().T
    ax.fill_between(fit.timeline, low, high, step="post", color=color, alpha=0.12, lw=0)
    ax.scatter(censored, fit.survival_function_at_times(censored), s=16, color=color, marker="|", linewidths=0.7)
    return line


def _count_at_risk(ax: Axes, groups: dict[str, pd.DataFrame], colors: dict[str, str]) -> None:
    style = {"textcoords": "offset points", "va": "top", "annotation_clip": False, **TICKS}
    ax.annotate("at risk", (0, 0), (-4, LINE - TABLE_TOP), xycoords="axes fraction", ha="right", **style)
    for row, (name, group) in enumerate(groups.items()):
        down, color = -TABLE_TOP - row * (LINE + 1), colors[name]
        ax.annotate(name, (0, 0), (-4, down), xycoords="axes fraction", ha="right", color=color, **style)
        for time in ax.get_xticks():
            count = str(np.sum(group["duration"] >= time))
            ax.annotate(count, (time, 0), (0, down), xycoords=ax.get_xaxis_transform(), ha="center", **style)
