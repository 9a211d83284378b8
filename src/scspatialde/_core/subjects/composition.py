"""Measure each gene against the typical gene, so that what moves all genes of a sample alike is no finding."""

import numpy as np

from ..counts import MIN_GENES_FOR_MEDIAN
from ..types import Bools, Floats

#: A usual variance between subjects, for weights that must be set before it is estimated.
TYPICAL_VARIANCE = 0.05
#: Genes further than this many standard errors from the typical effect do not count towards it.
OUTLIER_Z = 2.5
N_ROUNDS = 10


def best_measured(noise: Floats) -> Bools:
    """Choose the more precise half of the genes, and any other whose noise is less than subjects usually add."""
    mean = noise.mean(axis=1)
    return mean <= max(np.median(mean), np.sort(mean)[:MIN_GENES_FOR_MEDIAN][-1], TYPICAL_VARIANCE)


def sample_offsets(effects: Floats, noise: Floats) -> Floats:
    """Return each sample's median, weighted by precision, of the effects centred by gene."""
    if len(effects) < MIN_GENES_FOR_MEDIAN:
        return np.zeros(effects.shape[1])
    weight = 1 / (noise + TYPICAL_VARIANCE)
    centred = effects - np.average(effects, axis=1, weights=weight, keepdims=True)
    # Weights that followed a sample's own counts would favour the genes that happen to be high in it.
    by_gene = 1 / (noise.mean(axis=1) + TYPICAL_VARIANCE)
    return np.quantile(centred, 0.5, axis=0, weights=by_gene, method="inverted_cdf")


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
