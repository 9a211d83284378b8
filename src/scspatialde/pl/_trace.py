from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

from anndata import AnnData

from ..get._cohort_lookup import chain_draws, choose_names
from ._panels import COLUMN_WIDTH, LABEL, TICKS, finish_panels, panels
from ._style import PALETTE, RASTERISE_ABOVE, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def trace(
    cohort: AnnData,
    terms: int | str | Sequence[int | str] | None = None,
    *,
    key: str = "bsnmani",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot the draws of the coefficients and variances, with a colour for each chain. Chains that agree overlap.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.bsnmani` ran on.
    terms
        Terms of :func:`~scspatialde.get.coefficients`, ``"noise_variance"``, ``"loading_variance"`` or, for a
        continuous outcome, ``"residual_variance"``. By default all.
    key
        The tool's ``key_added``.
    ax
        Axes to draw a single term on.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The axes of the first term. The others are in its figure.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort(n_subjects=40)
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> len(ssd.pl.trace(cohort, "noise_variance", show=False).lines)
    4
    """
    from arviz_stats.base import array_stats  # Slow to import.

    draws = chain_draws(cohort, key)
    names = choose_names(terms, draws, "terms")
    n_columns = 1 if len(names) <= 3 else 2
    axes = panels(
        ax, len(names), n_columns, (COLUMN_WIDTH / n_columns + 0.3 * (n_columns - 1), 1.1 + 0.5 / len(names)), "`terms`"
    )
    for panel, name in zip(axes, names, strict=True):
        chains = draws[name]
        for chain, color in zip(chains, cycle(PALETTE)):
            panel.plot(chain, color=color, linewidth=0.4, alpha=0.7, rasterized=chains.size > RASTERISE_ABOVE)
        r_hat = array_stats.rhat(chains, chain_axis=0, draw_axis=1)
        panel.set_title(f"{wrap(name, 30)}\nR-hat {r_hat:.2f}", **TICKS)
        panel.margins(x=0)
    for panel in axes[-n_columns:]:
        panel.set_xlabel("draw", **LABEL)
    return finish_panels(axes, ax, show)
