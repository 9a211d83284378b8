"""Name the main kind of change between two groups. This describes a hit, and is no test."""

import numpy as np
from numpy.typing import NDArray

from ..compute import kernel, subkernel
from ..types import Bools, Floats, Ints
from .laws import MIN_DISPERSION, ZINB, digamma, fit_law, nb_zeros

LEVEL, DETECTION, SPREAD, MODALITY = range(4)
CHANGES = ("level", "detection", "spread", "modality")
#: With low counts the first three kinds look alike. Another must beat the level's chi-square by this much.
MARGIN = 3.0
#: A dip parts two modes if it is this many standard errors below the lower of them, and at most this share of it.
DIP_Z, DIP_DEPTH = 1.8, 0.8


@kernel
def change_scores(fine: Ints, pooled: Ints, values: Floats, levels: Ints, chosen: Bools) -> Floats:
    """Return, genes by kinds, the chi-square of the groups' difference along each.

    The first three are the scores of the parameters of a ZINB fitted to both groups. ``values`` are pooled.
    """
    scores = np.zeros((len(chosen), len(CHANGES)))
    directions = np.zeros((4, fine.shape[2]))
    for gene in np.flatnonzero(chosen):
        mu, dispersion, zero_weight = fit_law(values[gene], pooled[gene], ZINB, 0.5, 0.01)
        size, zeros = 1 / max(dispersion, 100 * MIN_DISPERSION), (1 - zero_weight) * nb_zeros(mu, dispersion)
        for place in np.flatnonzero(pooled[gene]):
            count = values[gene, place]
            from_nb = 1.0 if count > 0 or zero_weight == 0 else zeros / (zeros + zero_weight)
            slope = (count - mu) / (size + mu)
            directions[LEVEL, place] = from_nb * slope
            directions[DETECTION, place] = count > 0
            directions[SPREAD, place] = from_nb * (digamma(count + size) - digamma(size) - np.log1p(mu / size) - slope)
            directions[3, place] = np.log1p(count)
        for kind in range(4):
            scores[gene, kind] = _chi_square(fine[gene, 0], fine[gene, 1], directions[kind])
        # A score suits small changes. A large one of level shows better in the log counts.
        scores[gene, LEVEL] = max(scores[gene, LEVEL] + MARGIN, scores[gene, 3])
        scores[gene, MODALITY] = _modes_differ(levels[gene, 0], levels[gene, 1])
    return scores


def name_changes(scores: Floats, level_counts: Bools, shape_counts: Bools) -> NDArray[np.int8]:
    """Choose each gene's kind, among those that count: with subjects, those that the replicates bear out."""
    allowed = np.column_stack([level_counts, shape_counts, shape_counts])
    best = np.where(allowed, scores[:, :MODALITY], -1).argmax(axis=1)
    return np.where(shape_counts & (scores[:, MODALITY] > 0) & (best != DETECTION), MODALITY, best).astype(np.int8)


@subkernel
def _chi_square(first: Ints, second: Ints, direction: Floats) -> float:
    n_first, n_second, difference, total, squares = first.sum(), second.sum(), 0.0, 0.0, 0.0
    for place in range(len(first)):
        difference += (first[place] / n_first - second[place] / n_second) * direction[place]
        total += (first[place] + second[place]) * direction[place]
        squares += (first[place] + second[place]) * direction[place] ** 2
    scatter = squares - total**2 / (n_first + n_second)
    return difference**2 * n_first * n_second / scatter if scatter > 1e-9 * squares else 0.0


@subkernel
def _modes_differ(first: Ints, second: Ints) -> bool:
    """Tell whether one group alone has two modes above zero, or both have, in other shares."""
    dips = _dip(first), _dip(second)
    if not (dips[0] and dips[1]):
        return dips[0] != dips[1]
    split = np.empty((2, 2), dtype=np.int64)
    for side, cells in enumerate((first, second)):
        split[side, 0], split[side, 1] = cells[1 : dips[side] + 1].sum(), cells[dips[side] + 1 :].sum()
    return _chi_square(split[0], split[1], np.arange(2.0)) > MARGIN


@subkernel
def _dip(cells: Ints) -> int:
    """Return the level at which the clearest dip between two modes starts, or 0. It may be two levels wide."""
    best, best_z = 0, DIP_Z
    for width in (1, 2):
        for start in range(1 + width, len(cells) - 2 * width + 1):
            left, right = 0, 0
            for other in range(1, len(cells) - width + 1):
                height = int(cells[other : other + width].sum())
                left = max(left, height) if other + width <= start else left
                right = max(right, height) if other >= start + width else right
            peak, dip = min(left, right), cells[start : start + width].sum()
            z = (peak - dip) / np.sqrt(peak + dip + 1)
            if z > best_z and dip <= DIP_DEPTH * peak:
                best, best_z = start, z
    return best
