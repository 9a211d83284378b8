"""Measure cells' depths so that true changes do not shift them, and make two groups equally deep."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import ndtr, ndtri

from ..counts import members, sum_by, weighted_totals
from ..tiles import Matrix
from ..types import Floats, Ints
from .unchanged import unchanged_ratio

#: Changed genes keep this much weight, so that no cell with counts has a depth of 0.
MIN_WEIGHT = 1e-6
#: Cells that keep less are as good as empty.
MIN_KEEP = 0.01
#: Where depths are compared: more finely in the tails.
QUANTILES = ndtr(np.linspace(-4, 4, 401))
#: The share of cells below each quantile's stretch, and then 1.
EDGES = np.concatenate([[0], (QUANTILES[1:] + QUANTILES[:-1]) / 2, [1]])
#: Mean counts of the imagined genes by which thinning is checked.
PROBES = np.array([0.3, 1, 3])
#: A difference in them of fewer standard errors is left alone.
NEGLIGIBLE = 0.2
#: A difference in the depths' squared coefficients of variation, times the root of the smaller group's size.
UNEQUAL_SPREAD = 20


class Depths(NamedTuple):
    """How deeply the cells were sequenced."""

    #: One a cell.
    values: Floats
    #: For each group: the variance that counting adds to a depth, over that depth. 0 for the user's size factors.
    noise: Floats
    #: Only if the groups' depths differ much in spread. For each gene: by what share of itself a depth moves with one
    #: standard deviation of the gene, times the share of that gene's variance that is beyond Poisson's.
    leak: Floats | None = None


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
    leak = None
    if size_factors is None:
        weight = _weights(unchanged, counts, scatter)
        values = weighted_totals(matrix, cells, weight, n_jobs)
        spread = _true_spread(values, group, weight, counts, scatter)
        if np.ptp(spread) * np.sqrt(n_cells.min()) > UNEQUAL_SPREAD:
            # Thinning will depend much on the depth, so a gene's own noise must not weigh more in it than another's.
            own = np.maximum(scatter - spread * counts**2 / n_cells, scatter / 20)
            weight = _weights(unchanged, counts, own)
            values = weighted_totals(matrix, cells, weight, n_jobs)
            beyond = 1 - _weights(np.ones(len(counts)), counts, own)
            leak = beyond * weight * np.sqrt(own.sum(axis=1) / len(cells)) / values.mean()
        noise = weight**2 @ counts / (weight @ counts)
    else:
        values, noise = size_factors, np.zeros(2)
    first, second = sum_by(group, values)
    scale = np.array([1, 1 if np.isnan(ratio) else ratio * first / second])
    return Depths(values * scale[group], noise * scale, leak)


def _weights(unchanged: Floats, counts: Floats, scatter: Floats) -> Floats:
    fano = np.maximum(scatter.sum(axis=1) / np.maximum(counts.sum(axis=1), 1), 1)
    return np.maximum(unchanged, MIN_WEIGHT) / fano


def _true_spread(values: Floats, group: Ints, weight: Floats, counts: Floats, scatter: Floats) -> Floats:
    """Return each group's squared coefficient of variation of depth, from the covariances between genes."""
    n_cells, sums = np.bincount(group), weight @ counts
    shared = sum_by(group, values**2) - sums**2 / n_cells - weight**2 @ scatter
    pairs = (sums**2 - weight**2 @ counts**2) / n_cells
    return np.divide(np.maximum(shared, 0), pairs, out=np.zeros(2), where=pairs > 0)


def keep_probabilities(depths: Depths, sample: Ints, group: Ints) -> Floats:
    """Return the share of its counts that each cell keeps, so that the groups' typical samples have equal depths.

    Depths are matched quantile by quantile, between the medians of each group's samples. Matching the groups' pooled
    cells would give every sample of one group the spread that an odd sample lends to the other.
    """
    samples = members(sample)
    noise = depths.noise[group] / [depths.values[cells].mean() for cells in samples]
    excess = np.maximum(noise - min(np.median(noise[group == side]) for side in (0, 1)), 0)
    curves, rank = np.empty((len(group), 2, len(QUANTILES))), np.empty(len(sample))
    for cells, curve, its_excess in zip(samples, curves, excess, strict=True):
        ordered = np.sort(values := depths.values[cells])
        rank[cells] = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
        rank[cells] /= len(cells)
        places = (np.arange(len(cells)) + 0.5) / len(cells)
        curve[:] = [np.interp(QUANTILES, places, each) for each in (ordered, _less_noisy(ordered, its_excess))]

    measured, typical = np.stack([np.median(curves[group == side], axis=0) for side in (0, 1)], axis=1)
    target = typical.min(axis=0)
    shares = np.divide(target, typical, out=np.ones_like(typical), where=typical > target * (1 + 1e-9))
    if depths.noise.all() and measured.any(axis=1).all():
        shares = _refine(shares, measured, depths.noise, 1 / (1 / np.bincount(group[sample])).sum())
    return np.choose(group[sample], [np.interp(rank, QUANTILES, each) for each in shares])


def allow_for_mismatch(pval: Floats, depths: Depths, keep: Floats, group: Ints) -> Floats:
    """Raise the p-values of cells by what thinning may leave of a difference in depth.

    A gene's own count is part of the depth that decides how much of it is kept. That is alike in both groups for
    Poisson counts. Beyond them it depends on the depth, and shifts the gene by about ``leak`` standard deviations for
    each unit by which the log of ``keep`` varies.
    """
    if depths.leak is None:
        return pval
    unevenness = sum(np.log(np.maximum(keep[cells], MIN_KEEP)).std() for cells in members(group))
    shift, z = depths.leak * unevenness / np.sqrt((1 / np.bincount(group)).sum()), ndtri(pval / 2)
    return np.clip(ndtr(z + shift) + ndtr(z - shift), pval, 1)


def _less_noisy(values: Floats, excess: float) -> Floats:
    """Take from the depths' squared coefficient of variation the ``excess`` counting noise of the shallower group.

    Thinning the deeper group adds that noise by itself, so matching it too would add it twice.
    """
    if (variance := values.var()) == 0:
        return values
    return values.mean() + (values - values.mean()) * np.sqrt(max(1 - excess * values.mean() ** 2 / variance, 0))


def _refine(shares: Floats, depths: Floats, noise: Floats, n_cells: float) -> Floats:
    """Bend the groups' ``shares`` until an unchanged gene would have the same mean and the same zeros in both.

    Equal quantiles are equal only in expectation. Thinning scatters the depths around them, in the deep cells of one
    group and the shallow cells of the other, and many shallow cells show that as a change of shape in every gene.
    """
    weight, noise = np.diff(EDGES), noise[:, None]
    # Cells of equal depth have one rank, and so one share.
    ranks = [(EDGES[np.searchsorted(d, d, "left")] + EDGES[np.searchsorted(d, d, "right")]) / 2 for d in depths]
    # No imagined gene has over half of all counts.
    rates = PROBES / max(((shares * depths) @ weight).mean(), 2 * PROBES[-1] * noise.max())
    powers = np.vander(np.clip(ndtri(QUANTILES), -2.5, 2.5), 4)
    start = np.diff(np.log(np.maximum(shares, MIN_WEIGHT)), axis=0)[0]

    def bent(bend: Floats) -> Floats:
        return np.exp(np.minimum(np.outer([-1, 1], start + powers @ bend), 0))

    def differences(bend: Floats) -> Floats:
        """In standard errors. The bend itself is among them, so that it stays small where it gains little."""
        keep = np.array([np.interp(rank, QUANTILES, each) for rank, each in zip(ranks, bent(bend), strict=True)])
        zeros = np.exp(depths / noise * np.log1p(-rates[:, None, None] * noise * keep)) @ weight
        gaps = np.diff(np.vstack([np.log((keep * depths) @ weight), 2 * np.arcsin(np.sqrt(np.minimum(zeros, 1)))]))
        return np.append(np.sqrt(n_cells) * gaps, bend)

    if np.abs(differences(np.zeros(4))).max() < NEGLIGIBLE:
        return shares
    return bent(least_squares(differences, np.zeros(4), jac="3-point").x)
