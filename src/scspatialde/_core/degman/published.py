"""The paper's statistic and test of one gene. Its laws are fitted to the levels, not to the counts."""

import math

import numpy as np

from ..compute import kernel
from ..types import Floats, Ints
from .laws import HISTOGRAM, POISSON, ZINB, Law, family_of, fit_law, nb_zeros
from .permutation import TIE
from .sampling import shuffle
from .statistic import squared_distance


@kernel
def best_law(levels: Floats, cells: Ints, tolerance: float, space: Floats) -> tuple[int, Law]:
    """Choose the family with the largest chi-square p-value, or the histogram if none has one above 0."""
    best, best_family, best_p = Law(np.nan, np.nan, np.nan), HISTOGRAM, 0.0
    n_bins = int(np.count_nonzero(cells))
    for family in range(POISSON, min(ZINB, n_bins - 3) + 1):
        law = fit_law(levels, cells, family, 0.05, tolerance)
        # A law of a simpler family has been tried, with more degrees of freedom.
        p = goodness_of_fit(cells, law, n_bins - 2 - family, space) if family_of(law) == family else 0.0
        if p > best_p:
            best, best_family, best_p = law, family, p
    return best_family, best


@kernel
def goodness_of_fit(cells: Ints, law: Law, freedom: int, space: Floats) -> float:
    """Pearson's p. A bin starts at each occupied level; the first reaches down to 0, and the last up to infinity."""
    _nb_probabilities(law, space)
    n, chi_square, observed, mass = cells.sum(), 0.0, 0, law.zero_weight
    for level in range(len(space)):
        if level < len(cells) and cells[level]:
            if observed:
                chi_square += (observed - n * mass) ** 2 / (n * mass)
                mass = 0.0
            observed = cells[level]
        mass += (1 - law.zero_weight) * space[level]
    return chi_square_tail(chi_square + (observed - n * mass) ** 2 / (n * mass), freedom)


@kernel
def chi_square_tail(x: float, freedom: int) -> float:
    """Sum the finite series that whole degrees of freedom allow."""
    half, odd = x / 2, freedom % 2
    total = math.erfc(math.sqrt(half)) if odd else 0.0
    term = math.exp(-half) * (2 * math.sqrt(half / math.pi) if odd else 1.0)
    for j in range(freedom // 2):
        total += term
        term *= half / (j + 1 + odd / 2)
    return total


@kernel
def _nb_probabilities(law: Law, out: Floats) -> None:
    """Fill in the NB part's probabilities. The last takes the rest of the tail."""
    mass, rest, ratio = nb_zeros(law.mu, law.dispersion), 1.0, law.mu / (1 + law.dispersion * law.mu)
    for level in range(len(out) - 1):
        out[level] = mass
        rest -= mass
        mass *= ratio * (1 + law.dispersion * level) / (level + 1)
    out[-1] = max(rest, 0.0)


@kernel
def fitted_statistic(levels: Floats, first: Ints, second: Ints, tolerance: float, p: Floats, q: Floats) -> float:
    """Return the squared distance between the best laws. Of a ZINB, only the NB part counts."""
    for cells, out in ((first, p), (second, q)):
        family, law = best_law(levels, cells, tolerance, out)
        if family == HISTOGRAM:
            n = cells.sum()
            for level in range(len(out)):
                out[level] = cells[level] / n if level < len(cells) else 0.0
        else:
            _nb_probabilities(law, out)
    return squared_distance(p, q)


@kernel
def workspace(n_levels: int) -> tuple[Floats, Floats, Floats]:
    """Return the levels, and two arrays for probabilities, which reach to twice the top level and one beyond."""
    return np.arange(n_levels).astype(np.float64), np.empty(2 * n_levels), np.empty(2 * n_levels)


@kernel
def published_test(observed: Ints, other: Ints, tolerance: float, n_permutations: int, seed: np.uint64) -> float:
    """Return the share of shuffles with a strictly larger distance; where that is 0, one over their number plus 1."""
    (levels, p, q), pooled = workspace(len(observed)), observed + other
    threshold = fitted_statistic(levels, observed, other, tolerance, p, q) * (1 + TIE)
    first, second, larger, state = np.empty_like(observed), np.empty_like(observed), 0, seed
    for _ in range(n_permutations):
        state = shuffle(pooled, int(pooled.sum()), int(observed.sum()), first, state)
        for level in range(len(first)):
            second[level] = pooled[level] - first[level]
        larger += fitted_statistic(levels, first, second, tolerance, p, q) > threshold
    return larger / n_permutations if larger else 1 / (n_permutations + 1)
