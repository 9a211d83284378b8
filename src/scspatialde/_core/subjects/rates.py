"""Turn samples' counts into effects that a Gaussian model can take, however few the counts are.

The log of a small count is biased, and a variance taken from the count itself gives high counts more weight. Neither
averages out over subjects. Linearising the log at a shrunken rate, as penalised quasi-likelihood does, avoids both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..types import Floats, Ints
from .composition import TYPICAL_VARIANCE
from .inference import Contrasts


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


def compare_rates(rates: Rates, group: Ints, compare: Callable[[Floats, Floats, bool], Contrasts]) -> Contrasts:
    """Test log rates by ``compare``, which takes effects, their sampling variances and whether they are final."""
    first = compare(*working_effects(rates, group, TYPICAL_VARIANCE), False)
    # The second round linearises with each gene's own variance.
    return compare(*working_effects(rates, group, first.subject_sd.mean(axis=1, keepdims=True) ** 2), True)


def working_effects(rates: Rates, group: Ints, subject_variance: Floats | float) -> tuple[Floats, Floats]:
    """Return log rates and their sampling variances, given about how much a group's subjects vary."""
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
    credibility = subject_variance * weight
    shrunken = group_rate + credibility * (observed - group_rate)
    # Full shrinkage aims at the log of the subjects' mean, and none at the mean of their logs, which is lower.
    excess = np.minimum(subject_variance, 1) / 2 * (1 - credibility)
    return np.log(shrunken) + observed / shrunken - 1 - excess, variance(shrunken)
