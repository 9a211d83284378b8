"""Random counts from a stream of one's own.

A stream is one 64-bit number, so every gene, and every count that is thinned, can have one. Results then depend
neither on threads nor on order. numpy's generators are too slow to seed for that, and numba's hypergeometric sampler
takes time in proportion to the number of cells.
"""

import math

import numpy as np
from scipy.special import gammaln

from ..compute import kernel
from ..types import Ints

LOG_FACTORIALS = gammaln(np.arange(1024) + 1.0)
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
#: Above this mean, a binomial is drawn from its normal limit.
MAX_INVERTED_MEAN = 50
#: So few cells are placed faster one by one.
MAX_ONE_BY_ONE = 16


@kernel
def uniform(state: np.uint64) -> tuple[float, np.uint64]:
    """Return a number in (0, 1) and the next state, by the SplitMix64 algorithm."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12))) + 0.5) * 2.0**-52, state


@kernel
def thin(count: float, keep: float, state: np.uint64) -> float:
    """Keep each of ``count`` molecules with probability ``keep``."""
    u, state = uniform(state)
    rarer = min(keep, 1 - keep)
    if u <= 1 - count * rarer:  # A bound on the first term below, which settles most small counts.
        return count if rarer < keep else 0.0
    if count * rarer > MAX_INVERTED_MEAN:
        normal = math.sqrt(-2 * math.log(u)) * math.cos(2 * math.pi * uniform(state)[0])
        return min(max(np.rint(count * keep + normal * math.sqrt(count * keep * (1 - keep))), 0.0), count)
    drawn, mass, odds = 0.0, (1 - rarer) ** np.int64(count), rarer / (1 - rarer)
    while u > mass and drawn < count and mass > 0:
        u -= mass
        mass *= odds * (count - drawn) / (drawn + 1)
        drawn += 1
    return count - drawn if rarer < keep else drawn


@kernel
def log_factorial(n: int) -> float:
    """From a table, or by Stirling's series."""
    if n < len(LOG_FACTORIALS):
        return LOG_FACTORIALS[n]
    return (n + 0.5) * math.log(n) - n + HALF_LOG_TWO_PI + 1 / (12 * n)


@kernel
def log_choose(n: int, k: int) -> float:
    """Log of the binomial coefficient."""
    return log_factorial(n) - log_factorial(k) - log_factorial(n - k)


@kernel
def hypergeometric(good: int, bad: int, drawn: int, state: np.uint64) -> tuple[int, np.uint64]:
    """Count the good ones among those drawn, in bounded time, by Stadlober's ratio of uniforms."""
    lowest, highest, total = max(drawn - bad, 0), min(good, drawn), good + bad
    if lowest == highest:
        return lowest, state
    if good <= MAX_ONE_BY_ONE:
        found = 0
        for placed in range(good):
            u, state = uniform(state)
            found += u * (total - placed) < drawn - found
        return found, state
    centre = drawn * good / total + 0.5
    variance = (centre - 0.5) * bad / total * (total - drawn) / (total - 1)
    width = 2 * math.sqrt(2 / math.e * (variance + 0.5)) + 3 - 2 * math.sqrt(3 / math.e)
    peak = _log_weight((drawn + 1) * (good + 1) // (total + 2), good, bad, drawn)
    while True:
        u, state = uniform(state)
        v, state = uniform(state)
        candidate = centre + width * (v - 0.5) / u
        if lowest <= candidate < highest + 1:
            height = _log_weight(int(candidate), good, bad, drawn) - peak
            # The first comparison is a bound that mostly saves the logarithm.
            if u * (4 - u) - 3 <= height or 2 * math.log(u) <= height:
                return int(candidate), state


@kernel
def _log_weight(k: int, good: int, bad: int, drawn: int) -> float:
    return -(log_factorial(k) + log_factorial(good - k) + log_factorial(drawn - k) + log_factorial(bad - drawn + k))


@kernel
def shuffle(pooled: Ints, n_cells: int, n_drawn: int, histogram: Ints, state: np.uint64) -> np.uint64:
    """Fill ``histogram`` with that of ``n_drawn`` random cells among the ``n_cells`` of ``pooled``."""
    for level in range(len(pooled)):
        n_cells -= pooled[level]
        histogram[level], state = hypergeometric(pooled[level], n_cells, n_drawn, state)
        n_drawn -= histogram[level]
    return state
