"""Measure each gene against the typical gene, so that what moves all genes of a sample alike is no finding."""

import numpy as np

from ..counts import MIN_GENES_FOR_MEDIAN
from ..types import Floats

#: Genes whose sample effects have less variance than this always count towards the medians.
PRECISE_ENOUGH = 0.05
#: Genes further than this many standard errors from the typical effect do not count towards it.
OUTLIER_Z = 2.5
N_ROUNDS = 10


def sample_offsets(effects: Floats, covariance: np.ndarray) -> Floats:
    """Each sample's median, over the better-measured genes, of the effects centred by gene."""
    if len(effects) < MIN_GENES_FOR_MEDIAN:
        return np.zeros(effects.shape[1])
    noise = np.diagonal(covariance, axis1=1, axis2=2).mean(axis=1) - covariance.mean(axis=(1, 2))
    precise = effects[noise <= max(np.median(noise), np.sort(noise)[MIN_GENES_FOR_MEDIAN - 1], PRECISE_ENOUGH)]
    return np.median(precise - precise.mean(axis=1, keepdims=True), axis=0)


def typical_effect(estimate: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the effect of the unchanged genes and its variance, for each column.

    Medians are biased when most changes go one way. This climbs from them to the mode, leaving out clear changes.
    """
    centre = np.zeros(estimate.shape[1])
    if len(estimate) < MIN_GENES_FOR_MEDIAN:
        return centre, centre
    for _ in range(N_ROUNDS):
        squared_z = (estimate - centre) ** 2 / variance
        weight = (squared_z <= np.maximum(OUTLIER_Z**2, np.median(squared_z, axis=0))) / variance
        centre = np.average(estimate, axis=0, weights=weight)
    return centre, 1 / weight.sum(axis=0)
