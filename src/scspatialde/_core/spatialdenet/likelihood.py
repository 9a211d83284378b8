"""Log-likelihood of the two parts at one knot, with first and second derivatives.

"Information" is minus the second derivative. ``size`` is the negative binomial's: variance = mean + mean² / size.
"""

import math

from ..compute import subkernel
from ..types import Floats

TINY = 1e-3


@subkernel
def logistic(x: float) -> tuple[float, float]:
    """Return ``1 / (1 + exp(-x))`` and its integral, ``log(1 + exp(x))``."""
    small = math.exp(-abs(x))
    # log and exp are much faster than log1p and expm1, which only tiny arguments need.
    tail = math.log(1 + small) if small > TINY else math.log1p(small)
    return (1.0 if x >= 0 else small) / (1 + small), max(x, 0.0) + tail


@subkernel
def activation_part(logit: float, cells: float, detected: float) -> tuple[float, float, float]:
    """Bernoulli log-likelihood, score and information."""
    share, softplus = logistic(logit)
    return detected * logit - cells * softplus, detected - cells * share, cells * share * (1 - share)


@subkernel
def count_part(
    log_odds: float, size: float, detected: float, counts: float
) -> tuple[float, float, float, float, float, float]:
    """Zero-truncated negative binomial at ``log_odds = log(mean / size)``, less its gamma functions.

    Returns the log-likelihood, the scores for log mean and log size, and the information for log mean, for the pair,
    and for log size.
    """
    odds_share, softplus = logistic(log_odds)
    hazard = size * softplus  # P(0) = exp(-hazard)
    positive = 1 - math.exp(-hazard) if hazard > TINY else -math.expm1(-hazard)
    by_mean, by_size = size * odds_share, size * (softplus - odds_share)  # Derivatives of the hazard.
    slope = detected / positive
    bend = slope * (1 - 1 / positive)
    rest = counts * (1 - odds_share)
    return (
        counts * (log_odds - softplus) - detected * (hazard + math.log(positive)),
        rest - slope * by_mean,
        -rest - slope * by_size,
        rest * odds_share + by_mean * (bend * by_mean + slope * (1 - odds_share)),
        -rest * odds_share + by_mean * (bend * by_size + slope * odds_share),
        rest * odds_share + bend * by_size**2 + slope * (by_size - by_mean * odds_share),
    )


@subkernel
def intensity_part(
    log_mean: float, precision: float, detected: float, logs: float
) -> tuple[float, float, float, float, float, float]:
    """Log-normal law, less the terms of :func:`intensity_terms`. Returns as :func:`count_part` does.

    The log precision stands for log size, and its information is the expected one.
    """
    value = precision * log_mean * (logs - detected * log_mean / 2)
    return value, precision * (logs - detected * log_mean), value, precision * detected, 0.0, 0.0


@subkernel
def intensity_terms(histogram: Floats, precision: float) -> tuple[float, float, float]:
    """Return the terms of the log-normal law that are free of its mean, as :func:`gamma_terms` does."""
    cells, squares = histogram[0]
    return (cells * math.log(precision) - precision * squares) / 2, (cells - precision * squares) / 2, cells / 2


@subkernel
def gamma_terms(histogram: Floats, size: float) -> tuple[float, float, float]:
    """Sum of ``lgamma(count + size) - lgamma(size)`` over cells, with its score and information for log size."""
    base = math.lgamma(size)
    digamma_base, trigamma_base = _polygamma(size)
    value = first = second = 0.0
    for row in range(len(histogram)):
        cells = histogram[row, 0]
        if cells > 0:
            shifted = histogram[row, 1] / cells + size
            digamma, trigamma = _polygamma(shifted)
            value += cells * (math.lgamma(shifted) - base)
            first += cells * (digamma - digamma_base)
            second += cells * (trigamma - trigamma_base)
    return value, size * first, -size * (first + size * second)


@subkernel
def _polygamma(x: float) -> tuple[float, float]:
    """Digamma and trigamma, by recurrence and the asymptotic series. scipy's cannot be cached by numba."""
    digamma = trigamma = 0.0
    while x < 12:
        digamma -= 1 / x
        trigamma += 1 / x**2
        x += 1
    t = 1 / x**2
    digamma += math.log(x) - 0.5 / x - t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t / 240)))
    trigamma += (1 + 0.5 / x + t * (1 / 6 - t * (1 / 30 - t * (1 / 42 - t / 30)))) / x
    return digamma, trigamma
