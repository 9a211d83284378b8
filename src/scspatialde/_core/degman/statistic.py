"""The default statistic of one gene: the distance between its groups' laws, each blended with its histogram."""

import math
from typing import NamedTuple

import numpy as np

from ..compute import kernel, subkernel
from ..types import Floats, Ints
from .laws import POISSON, PRECISE, ROUGH, ZINB, Law, fit_law, nb_zeros


class Pooled(NamedTuple):
    """What shuffling the labels leaves unchanged. Arrays have a value a level, up to the top occupied one."""

    cells: Ints
    #: The mean count in the level.
    values: Floats
    #: The part of a level's log probability that does not depend on the law.
    base: Floats
    family: int
    dispersion: float


@kernel
def first_count(level: int) -> float:
    """Return the smallest count whose level, ``round(log2(count + 1))``, is this."""
    return float(np.ceil(2.0 ** (level - 0.5))) - 1


@kernel
def pool(cells: Ints, sums: Floats) -> Pooled:
    """Choose the family by AIC. That uses no label, so the test stays valid."""
    values, base, fitted = np.zeros(len(cells)), np.zeros(len(cells)), np.empty(len(cells))
    for level in range(1, len(cells)):
        first, beyond = first_count(level), first_count(level + 1)
        values[level] = sums[level] / cells[level] if cells[level] else (first + beyond - 1) / 2
        base[level] = math.log(beyond - first) - math.lgamma(values[level] + 1)

    best, lowest = Pooled(cells, values, base, POISSON, 0.0), np.inf
    for family in range(POISSON, ZINB + 1):
        law = fit_law(values, cells, family, 0.5, PRECISE)
        level_probabilities(values, base, law, fitted)
        aic = 2.0 * family
        for level in range(len(cells)):
            aic -= 2 * cells[level] * math.log(max(fitted[level], 1e-300))
        if aic < lowest:
            best, lowest = Pooled(cells, values, base, family, law.dispersion), aic
    return best


@kernel
def level_probabilities(values: Floats, base: Floats, law: Law, out: Floats) -> None:
    """Give zero its probability, and share the rest by each level's width times the mass at its mean count."""
    out[0] = law.zero_weight + (1 - law.zero_weight) * nb_zeros(law.mu, law.dispersion)
    slope, top = math.log(max(law.mu, 1e-300) / (1 + law.dispersion * law.mu)), -np.inf
    if law.dispersion > 0:
        slope += math.log(law.dispersion)
    for level in range(1, len(out)):
        out[level] = base[level] + slope * values[level]
        if law.dispersion > 0:
            out[level] += math.lgamma(values[level] + 1 / law.dispersion)
        top = max(top, out[level])
    total = 0.0
    for level in range(1, len(out)):
        out[level] = math.exp(max(out[level] - top, -700))
        total += out[level]
    for level in range(1, len(out)):
        out[level] *= (1 - out[0]) / total


@kernel
def squared_distance(p: Floats, q: Floats) -> float:
    """``1 - sum(sqrt(p * q))``, in a form that keeps its digits when the laws are close."""
    total = 0.0
    for level in range(len(p)):
        total += (math.sqrt(p[level]) - math.sqrt(q[level])) ** 2
    return total / 2


@kernel
def blended_statistic(pooled: Pooled, first: Ints, second: Ints, p: Floats, q: Floats) -> float:
    """Refit both groups, given the histogram of the ``first``. The other arrays are space to work in."""
    for level in range(len(first)):
        second[level] = pooled.cells[level] - first[level]
    _blend(pooled, first, p)
    _blend(pooled, second, q)
    return squared_distance(p, q)


@subkernel
def _blend(pooled: Pooled, cells: Ints, out: Floats) -> None:
    """Mix the fit and the histogram equally. The fit lends power, and the histogram sees shapes that it misses."""
    law = fit_law(pooled.values, cells, pooled.family, pooled.dispersion, ROUGH)
    level_probabilities(pooled.values, pooled.base, law, out)
    n = cells.sum()
    for level in range(len(out)):
        out[level] = (out[level] + cells[level] / n) / 2
