"""Turn samples' counts into effects that a Gaussian model can take, however few the counts are.

The log of a small count is biased, and a variance taken from the count itself gives high counts more weight. Neither
averages out over subjects. Linearising the log at a shrunken rate, as penalised quasi-likelihood does, avoids both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..types import Floats, Ints
from .composition import TYPICAL_VARIANCE
from .inference import INTERVAL_TAILS, Contrasts
from .regression import Design

#: Each changes a fitted rate by a factor of e at most.
N_SCORING_STEPS = 5


class Rates(NamedTuple):
    """Genes by samples. A rate is ``counts / exposure``; its log has variance ``scale * (1 / expected + excess)``."""

    counts: Floats
    exposure: Floats
    excess: Floats
    scale: Floats


def excess_variance(pairs: Floats, counts: Floats, unevenness: Floats) -> Floats:
    """Return ``Rates.excess``, from a moment estimate of alpha in ``variance = mean + alpha * mean**2``.

    ``pairs`` is each gene's sum of ``x * (x - 1)`` over all cells. ``unevenness`` is each sample's sum of squared
    shares of its exposure: one over its number of cells, if they are alike.
    """
    poisson = (counts * (counts - 1) * unevenness).sum(axis=1)
    return (np.maximum(pairs - poisson, 0) / (poisson + 1))[:, None] * unevenness


def compare_rates(
    rates: Rates, design: Design, compare: Callable[[Floats, Floats, Design, bool], Contrasts]
) -> Contrasts:
    """Test log rates by ``compare``, which takes effects, their variances, the design and whether they are final."""
    first = design._replace(contrasts=design.contrasts[:1])
    subject_sd = compare(
        *working_effects(rates, design.group, TYPICAL_VARIANCE, design.matrix), first, False
    ).subject_sd
    # The second round linearises with each gene's own variance.
    found = compare(*working_effects(rates, design.group, subject_sd**2, design.matrix), design, True)
    return limit_evidence(found, rates, design)


def limit_evidence(found: Contrasts, rates: Rates, design: Design) -> Contrasts:
    """Raise each p to the chance that all the cells that hold the gene's counts would fall on the higher side.

    This matters where a few cells, such as doublets, hold most of the counts. Errors and intervals widen to match.
    """
    below, above = design.sides
    total, squares = (x @ (above | below) for x in (rates.counts, rates.counts + rates.counts**2 * rates.excess))
    share = rates.exposure @ above / (rates.exposure @ (above | below))
    n_cells = total**2 / np.maximum(squares, 1)
    # At most a half, so that intervals stay finite.
    least = np.minimum(2 * np.where(found.estimate > 0, share, 1 - share) ** n_cells, 0.5)
    se = np.where(least > found.pval, np.abs(found.estimate / ndtri(least / 2)), 0)
    low, high = (found.estimate + ndtri(level) * se for level in INTERVAL_TAILS)
    return found._replace(
        pval=np.maximum(found.pval, least),
        se=np.maximum(found.se, se),
        low=np.minimum(found.low, low),
        high=np.maximum(found.high, high),
    )


def working_effects(
    rates: Rates, group: Ints, subject_variance: Floats | float, matrix: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return log rates and their sampling variances, given about how much a group's subjects vary.

    Rates are shrunk towards those of their groups or, if it says more, towards the fit of a design ``matrix``.
    """
    same_group = np.equal.outer(group, group).astype(np.float64)
    # Each group gets half a count at the pooled rate, which keeps one without counts finite and favours none.
    pooled = (rates.counts.sum(axis=1, keepdims=True) + 0.5) / rates.exposure.sum(axis=1, keepdims=True)
    added = 0.5 / (rates.exposure @ same_group)
    observed = (rates.counts / rates.exposure + added) / (1 + added / pooled)

    def variance(rate: Floats) -> Floats:
        return rates.scale * (1 / (rate * rates.exposure) + rates.excess)

    weight = rates.exposure
    for _ in range(3):
        group_rate = (weight * observed) @ same_group / (weight @ same_group)
        weight = 1 / (variance(group_rate) + subject_variance)
    if matrix is not None and not np.allclose(same_group @ matrix / same_group.sum(axis=1)[:, None], matrix):
        for _ in range(N_SCORING_STEPS):
            score = (weight * (np.log(group_rate) + observed / group_rate - 1)) @ matrix
            step = np.linalg.solve((matrix.T * weight[:, None]) @ matrix, score[:, :, None])[:, :, 0] @ matrix.T
            step -= np.log(group_rate)
            group_rate = group_rate * np.exp(step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1))
            weight = 1 / (variance(group_rate) + subject_variance)
    credibility = subject_variance * weight
    shrunken = group_rate + credibility * (observed - group_rate)
    # Full shrinkage aims at the log of the subjects' mean, and none at the mean of their logs, which is lower.
    excess = np.minimum(subject_variance, 1) / 2 * (1 - credibility)
    return np.log(shrunken) + observed / shrunken - 1 - excess, variance(shrunken)
