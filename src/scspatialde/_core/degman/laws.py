"""Maximum-likelihood Poisson, negative binomial (NB) and zero-inflated NB (ZINB) laws, from a histogram.

A histogram is ``cells`` at ``values``. The first value is 0, and the others need not be whole.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compute import kernel, subkernel
from ..types import Floats, Ints

POISSON, NB, ZINB, HISTOGRAM = range(4)
FAMILIES = ("poisson", "nb", "zinb", "histogram")
#: The lower bound stands for the Poisson limit.
MIN_DISPERSION, MAX_DISPERSION = 1e-4, 1e3
#: The relative step in the dispersion at which a fit stops: for reporting, and within a permutation test.
PRECISE, ROUGH = 1e-7, 0.05


class Law(NamedTuple):
    """A count is 0 with probability ``zero_weight``, and else NB with variance ``mu + dispersion * mu**2``."""

    mu: float
    dispersion: float
    zero_weight: float


@kernel
def family_of(law: Law) -> int:
    """Return the simplest family that has the law."""
    return ZINB if law.zero_weight > 0 else NB if law.dispersion > 0 else POISSON


@kernel
def nb_zeros(mu: float, dispersion: float) -> float:
    """Probability of 0 under the NB part."""
    return math.exp(-math.log1p(dispersion * mu) / dispersion if dispersion > 0 else -mu)


@kernel
def digamma(z: float) -> float:
    """For z > 0, to 1e-8: four steps of the recurrence, and the asymptotic series."""
    outer, w = z * (z + 3), 1 / (z + 4)
    steps = (2 * z + 3) * (2 * outer + 2) / (outer * (outer + 2))
    square = w * w
    series = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))
    return math.log(z + 4) - w / 2 - series - steps


@kernel
def fit_law(values: Floats, cells: Ints, family: int, start: float, tolerance: float) -> Law:
    """Fit a family, from the dispersion ``start``. The result may lie in a simpler one.

    The profile score is nearly linear in the dispersion, so the secant method needs few steps.
    """
    n, total, squares = 0, 0.0, 0.0
    for k in range(len(cells)):
        n += cells[k]
        total += cells[k] * values[k]
        squares += cells[k] * values[k] ** 2
    mean = total / n
    detected = 1 - cells[0] / n if family == ZINB else 1.0
    if family == POISSON or mean == 0 or (detected == 1 and squares / n - mean**2 <= mean):
        return Law(mean, 0.0, 0.0)

    low, high, last, last_score = 0.0, np.inf, 0.0, 0.0
    dispersion, slope = min(max(start, MIN_DISPERSION), MAX_DISPERSION), 0.5
    for step in range(60):
        score = _excess_dispersion(values, cells, n, mean, detected, dispersion)
        low, high = (low, dispersion) if score > 0 else (dispersion, high)
        if high <= MIN_DISPERSION or low >= MAX_DISPERSION:
            break
        if step:
            slope = (score - last_score) / (dispersion - last)
        last, last_score = dispersion, score
        dispersion = last - score / slope if slope > 0 else 0.0 if score > 0 else 8 * last
        dispersion = min(max(dispersion, MIN_DISPERSION), MAX_DISPERSION)
        if dispersion == last:
            break
        if not low < dispersion < high:
            dispersion = math.sqrt(low * high)
        elif step and abs(dispersion - last) < tolerance * last:
            break
    mu = _mean_of_nb_part(mean, detected, dispersion)
    return Law(mu, dispersion if dispersion > MIN_DISPERSION else 0.0, 1 - mean / mu)


@subkernel
def _excess_dispersion(values: Floats, cells: Ints, n: int, mean: float, detected: float, dispersion: float) -> float:
    """Return the profile score, scaled to about half of what ``dispersion`` exceeds the best by."""
    size, mu = 1 / dispersion, _mean_of_nb_part(mean, detected, dispersion)
    score = -(n - cells[0]) * digamma(size)
    for k in range(1, len(cells)):
        if cells[k]:
            score += cells[k] * digamma(values[k] + size)
    return (score / n - mean / mu * math.log1p(dispersion * mu)) * (size + mu) ** 2 / (mu * mean)


@subkernel
def _mean_of_nb_part(mean: float, detected: float, dispersion: float) -> float:
    """Find where the NB's positive counts have the observed mean, unless that takes a negative zero weight."""
    mu = mean / detected
    if detected == 1 or 1 - nb_zeros(mean, dispersion) <= detected * (1 + 1e-12):
        return mean
    positive_mean = mu
    for _ in range(60):  # Newton's steps fall monotonically to the root.
        zeros = nb_zeros(mu, dispersion)
        step = (mu - positive_mean * (1 - zeros)) / (1 - positive_mean * zeros / (1 + dispersion * mu))
        mu -= step
        if not step > 1e-5 * mu:
            break
    return mu if mu > mean else mean
