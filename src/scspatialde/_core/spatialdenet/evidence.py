"""What each sample says about each effect, in a form that stays sound when it has few cells or counts."""

from typing import NamedTuple

import numpy as np

from ..subjects.rates import Rates
from ..subjects.regression import Design
from ..types import Bools, Floats
from .fit import ACTIVATION, OVERALL, Fits

#: With fewer counts, a sample's two parts are mostly prior, and its counts are used as they are.
MIN_COUNTS = 10
#: A sample informs a part if it is expected to have this many cells of each kind that the part tells apart.
MIN_EVENTS = 10
#: The variance that takes a sample out of a test.
UNINFORMED = 100.0


class Depths(NamedTuple):
    """For each sample: its number of cells, and the sum of their size factors."""

    cells: Floats
    total: Floats


def log_rates(counts: Floats, depth: Floats) -> Floats:
    """Log of each sample's summed counts over its depth, with half a count added to a sample of average depth."""
    return np.log(counts / depth + 0.5 / depth.mean())


def add_diagonal(covariance: np.ndarray, variance: Floats) -> np.ndarray:
    """Add genes by samples to genes by samples by samples."""
    total = covariance.copy()
    np.einsum("gii->gi", total)[:] += variance
    return total


def summed_rates(fits: Fits, depths: Depths) -> Rates:
    """Return counts over depth, as in pseudobulk."""
    return Rates(fits.counts, np.broadcast_to(depths.total, fits.counts.shape), fits.excess, np.ones_like(fits.counts))


def adjusted_rates(fits: Fits, depths: Depths) -> tuple[Rates, np.ndarray]:
    """Return the overall effects as counts per unit of depth in the pooled tissue, and the field's covariance."""
    enough, counts = fits.counts >= MIN_COUNTS, np.maximum(fits.counts, 1)
    own = fits.own_variances[:, OVERALL]
    by_model = counts / np.exp(fits.effects[:, OVERALL]) * depths.total.sum() / depths.cells.sum()
    by_field = depths.total * np.exp(fits.adjustment)
    by_field *= depths.total.sum() / by_field.sum(axis=1, keepdims=True)
    scale = np.where(enough, own / (1 / counts + fits.excess), 1.0)
    rates = Rates(fits.counts, np.where(enough, by_model, by_field), fits.excess, scale)
    return rates, add_diagonal(fits.covariances[:, OVERALL], -own)


def part_evidence(fits: Fits, depths: Depths, design: Design, part: int) -> tuple[Floats, np.ndarray, Floats, Bools]:
    """Return one part's effects and covariance, and by genes and contrasts their small-sample bias and testability.

    Samples are left out by what the pooled gene leads one to expect of them, since their own counts would bias that.
    """
    by_depth, by_cells = depths.total / depths.total.sum(), depths.cells / depths.cells.sum()
    if part == ACTIVATION:
        detected = fits.detected.sum(axis=1)
        events = np.minimum(np.outer(detected, by_depth), np.outer(depths.cells.sum() - detected, by_cells))
    else:
        events = np.outer(fits.above_one, np.minimum(by_depth, by_cells))
    informed = events >= MIN_EVENTS

    member = design.member
    n_informed = informed @ member
    lacking = n_informed < np.minimum(member.sum(axis=0), 2)
    # A log from k events is off by about 1 / 2k, in all samples alike.
    group_bias = np.where(informed, 0.5 / np.maximum(events, 1), 0) @ member / np.maximum(n_informed, 1)
    bias = group_bias @ member.T @ design.weights

    effects = fits.effects[:, part]
    typical = (effects * informed).sum(axis=1, keepdims=True) / np.maximum(informed.sum(axis=1, keepdims=True), 1)
    covariance = add_diagonal(fits.covariances[:, part], np.where(informed, 0.0, UNINFORMED))
    return np.where(informed, effects, typical), covariance, bias, ~(lacking @ design.involved)
