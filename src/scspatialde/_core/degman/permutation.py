"""The default permutation test of one gene, with cells as the replicates. It works on histograms alone."""

import math

import numpy as np

from ..compute import kernel, subkernel
from ..pvalues import SMALLEST_P
from ..types import Floats, Ints
from .sampling import log_choose, shuffle
from .statistic import Pooled, blended_statistic

EXACT, SAMPLED, EXTRAPOLATED = range(3)
METHODS = ("exact", "sampled", "extrapolated")
#: All histograms are enumerated if there can be no more than this many.
MAX_ENUMERATED = 1000
#: Sampling stops when this many shuffles have reached the observed statistic (Besag and Clifford).
ENOUGH_EXCEEDANCES = 20
#: The number of largest shuffles to which the tail is fitted.
TAIL_SIZE = 100
#: A gene whose tail is below this after a quarter of the shuffles needs no more: they could not change its call.
BEYOND_DOUBT = 1e-10
#: Statistics that are this close, relatively, are tied.
TIE = 1e-9


@kernel
def permutation_test(pooled: Pooled, observed: Ints, most: int, seed: np.uint64) -> tuple[float, int, int]:
    """Return p, how it was found, and the number of histograms tried. ``observed`` is one group's histogram."""
    first, second = np.empty_like(observed), np.empty_like(observed)
    p, q = np.empty(len(observed)), np.empty(len(observed))
    statistic = blended_statistic(pooled, observed, second, p, q)
    threshold, n_cells, n_drawn = statistic * (1 - TIE) - 1e-30, int(pooled.cells.sum()), int(observed.sum())

    # The fullest level takes the cells that are left, so only the others are counted through.
    fullest, n_histograms = int(pooled.cells.argmax()), 1.0
    for level in range(len(first)):
        first[level] = 0
        n_histograms *= 1 if level == fullest else min(pooled.cells[level], n_drawn) + 1
    if n_histograms <= MAX_ENUMERATED:
        pval, n_tried = 0.0, 0
        for _ in range(int(n_histograms)):
            first[fullest] = 0
            first[fullest] = n_drawn - first.sum()
            if 0 <= first[fullest] <= pooled.cells[fullest]:
                n_tried += 1
                if blended_statistic(pooled, first, second, p, q) >= threshold:
                    pval += _probability(pooled.cells, first)
            _advance(first, pooled.cells, n_drawn, fullest)
        return min(max(pval, SMALLEST_P), 1.0), EXACT, n_tried

    shuffled, exceedances, state = np.empty(most), 0, seed
    for draw in range(most):
        state = shuffle(pooled.cells, n_cells, n_drawn, first, state)
        shuffled[draw] = blended_statistic(pooled, first, second, p, q)
        exceedances += shuffled[draw] >= threshold
        if exceedances == ENOUGH_EXCEEDANCES:
            return exceedances / (draw + 1), SAMPLED, draw + 1
        if exceedances == 0 and (draw + 1 == most // 4 or draw + 1 == most):
            tail = max(tail_probability(shuffled[: draw + 1], statistic), _probability(pooled.cells, observed))
            if tail < (1 / (most + 1) if draw + 1 == most else BEYOND_DOUBT):
                return max(tail, SMALLEST_P), EXTRAPOLATED, draw + 1
    return (exceedances + 1) / (most + 1), SAMPLED, most


@subkernel
def _advance(first: Ints, cells: Ints, n_drawn: int, skipped: int) -> None:
    """Go to the next histogram, as an odometer does."""
    for level in range(len(first)):
        if level != skipped:
            if first[level] < min(cells[level], n_drawn):
                first[level] += 1
                return
            first[level] = 0


@subkernel
def _probability(cells: Ints, first: Ints) -> float:
    total = -log_choose(int(cells.sum()), int(first.sum()))
    for level in range(len(cells)):
        total += log_choose(cells[level], first[level])
    return math.exp(total)


@kernel
def tail_probability(shuffled: Floats, statistic: float) -> float:
    """Extrapolate beyond all shuffles, by a generalised Pareto law from probability-weighted moments.

    The shape is at least 0, so the tail is never lighter than an exponential's.
    """
    top = _largest_in_order(shuffled, TAIL_SIZE + 1)
    mean, weighted = 0.0, 0.0
    for rank in range(1, TAIL_SIZE + 1):
        mean += (top[rank] - top[0]) / TAIL_SIZE
        weighted += (top[rank] - top[0]) * (TAIL_SIZE - rank) / (TAIL_SIZE * (TAIL_SIZE - 1))
    if mean <= TIE * top[0]:
        return 1.0
    shape = min(max(2 - mean / (mean - 2 * weighted), 1e-12), 0.99)
    excess = (statistic - top[0]) / (mean * (1 - shape))
    return TAIL_SIZE / len(shuffled) * math.exp(-math.log1p(shape * excess) / shape)


@subkernel
def _largest_in_order(values: Floats, n: int) -> Floats:
    """Return ``np.sort(values)[-n:]``, which numba would be slow to compile."""
    top = np.empty(n)
    for place in range(n):
        top[place] = -np.inf
    for value in values:
        if value > top[0]:
            place = 0
            while place + 1 < n and top[place + 1] < value:
                top[place] = top[place + 1]
                place += 1
            top[place] = value
    return top
