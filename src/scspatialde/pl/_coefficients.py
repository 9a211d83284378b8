from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData

from ..get import coefficients as stored_coefficients
from ..get._cohort_lookup import fit_params
from ._panels import LABEL, SMALL, TICKS, finish_panels, line_count, one_panel, readable
from ._style import GREY, PALETTE, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def coefficients(cohort: AnnData, key: str = "bsnmani", *, ax: Axes | None = None, show: bool | None = None) -> Axes:
    """Plot the regression's effects with their 95% intervals: coefficients, odds ratios or hazard ratios.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.bsnmani` ran on.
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
    >>> ssd.tl.bsnmani(cohort, outcome="relapse", covariates=["age"], n_draws=100, n_resamples=20)
    >>> ssd.pl.coefficients(cohort, show=False).get_xlabel()
    'odds ratio (95% interval)'
    """
    # The last term is the intercept.
    table, params = stored_coefficients(cohort, key).iloc[:-1], fit_params(cohort, key, "bsnmani")
    ratio = next((name for name in ("hazard_ratio", "odds_ratio") if name in table), None)
    columns = [ratio, f"{ratio}_low", f"{ratio}_high"] if ratio else ["estimate", "low", "high"]
    (estimate, low, high), rows = table[columns].to_numpy().T, np.arange(len(table))
    is_subnetwork, per = rows < params["n_subnetworks"], "" if params["variant"] == "published" else ", per sd"
    labels = [
        readable(term) + per if own else wrap(term, 26) for term, own in zip(table["term"], is_subnetwork, strict=True)
    ]

    panel = one_panel(ax, 4.2, 0.7 + len(table) * (0.12 + 0.11 * line_count(labels)))
    colors = [PALETTE[0] if own else "0.3" for own in is_subnetwork]
    panel.axvline(1 if ratio else 0, color=GREY, linewidth=0.8, zorder=0)
    panel.hlines(rows, low, high, colors=colors, linewidth=1.2)
    panel.scatter(estimate, rows, s=18, c=colors, zorder=3)
    if ratio:
        _scale_ratios(panel)
    panel.set_ylim(len(table) - 0.5, -0.5)
    panel.set_yticks(rows, labels, **TICKS)
    panel.set_xlabel(f"{readable(ratio or 'coefficient')} (95% interval)", **LABEL)
    for row in range(len(table)):
        text = "{} ({} to {})".format(*(f"{values[row]:#.3g}".rstrip(".") for values in (estimate, low, high)))
        panel.text(1.03, row, text, transform=panel.get_yaxis_transform(), va="center", fontsize=SMALL)
    return finish_panels([panel], ax, show)


def _scale_ratios(ax: Axes) -> None:
    """Use a log scale, with three plain ticks whether the ratios span a tenth or many powers of ten."""
    ax.set_xscale("log")
    ax.autoscale_view()
    ends = np.exp(0.8 * np.log(ax.get_xlim()))
    span = np.ptp(np.log(ax.get_xlim()))
    digits = 1 if span > 2 else 2 if span > 0.4 else 4
    ticks = [1.0, *(float(f"{end:.{digits}g}") for end in ends if abs(np.log(end)) > span / 5)]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
