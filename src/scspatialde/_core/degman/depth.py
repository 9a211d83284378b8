"""Measure cells' depths so that true changes do not shift them, and make two groups equally deep."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..counts import members, sum_by, weighted_totals
from ..tiles import Matrix
from ..types import Floats, Ints
from .unchanged import unchanged_ratio

#: Changed genes keep this much weight, so that no cell with counts has a depth of 0.
MIN_WEIGHT = 1e-6
#: Where depths are compared: more finely in the tails.
QUANTILES = ndtr(np.linspace(-4, 4, 401))


class Depths(NamedTuple):
    """How deeply the cells were sequenced."""

    #: One a cell.
    values: Floats
    #: For each group: the variance that counting adds to a depth, over that depth. 0 for the user's size factors.
    noise: Floats


def measure_depths(
    matrix: Matrix,
    cells: Ints,
    group: Ints,
    counts: Floats,
    squares: Floats,
    size_factors: Floats | None,
    n_jobs: int = 1,
) -> Depths:
    """Return depths whose sums by group are in the ratio of the unchanged genes.

    Without ``size_factors``, a depth sums the unchanged genes, each weighted by its mean over its variance, so that
    no abundant and erratic gene rules it. ``counts`` and ``squares`` are genes by the two groups.
    """
    n_cells = np.bincount(group)
    scatter = np.maximum(squares - counts**2 / n_cells, 0)
    ratio, unchanged = unchanged_ratio(counts, scatter, n_cells)
    if size_factors is None:
        fano = np.maximum(scatter.sum(axis=1) / np.maximum(counts.sum(axis=1), 1), 1)
        weight = np.maximum(unchanged, MIN_WEIGHT) / fano
        values = weighted_totals(matrix, cells, weight, n_jobs)
        noise = weight**2 @ counts / (weight @ counts)
    else:
        values, noise = size_factors, np.zeros(2)
    first, second = sum_by(group, values)
    scale = np.array([1, 1 if np.isnan(ratio) else ratio * first / second])
    return Depths(values * scale[group], noise * scale)


def keep_probabilities(depths: Depths, sample: Ints, group: Ints) -> Floats:
    """Return the share of its counts that each cell keeps, so that the groups' typical samples have equal depths.

    Depths are matched quantile by quantile, between the medians of each group's samples. Matching the groups' pooled
    cells would give every sample of one group the spread that an odd sample lends to the other.
    """
    samples = members(sample)
    noise = depths.noise[group] / [depths.values[cells].mean() for cells in samples]
    excess = np.maximum(noise - min(np.median(noise[group == side]) for side in (0, 1)), 0)
    curves, rank = np.empty((len(group), len(QUANTILES))), np.empty(len(sample))
    for cells, curve, its_excess in zip(samples, curves, excess, strict=True):
        ordered = np.sort(values := depths.values[cells])
        rank[cells] = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
        rank[cells] /= len(cells)
        curve[:] = np.interp(QUANTILES, (np.arange(len(cells)) + 0.5) / len(cells), _less_noisy(ordered, its_excess))

    typical = np.array([np.median(curves[group == side], axis=0) for side in (0, 1)])
    target = typical.min(axis=0)
    shares = np.divide(target, typical, out=np.ones_like(typical), where=typical > target * (1 + 1e-9))
    return np.choose(group[sample], [np.interp(rank, QUANTILES, each) for each in shares])


def _less_noisy(values: Floats, excess: float) -> Floats:
    """Take from the depths' squared coefficient of variation the ``excess`` counting noise of the shallower group.

    Thinning the deeper group adds that noise by itself, so matching it too would add it twice.
    """
    if (variance := values.var()) == 0:
        return values
    return values.mean() + (values - values.mean()) * np.sqrt(max(1 - excess * values.mean() ** 2 / variance, 0))
