"""How well each condition is replicated, and how much more its subjects vary than the others'."""

import numpy as np

from ..counts import MIN_GENES_FOR_MEDIAN
from ..types import Bools, Floats
from .composition import TYPICAL_VARIANCE, best_measured
from .regression import Design

#: A group is replicated if its subjects, weighted by their precision, are worth this many equal ones.
MIN_EFFECTIVE_SAMPLES = 1.5
#: With fewer samples than this, a group may be quiet by chance, and is not believed.
MIN_SAMPLES_TO_BE_QUIET = 3
#: Covariates must leave this share of a group's variance in the residuals, or it cannot be measured.
MIN_FREEDOM = 0.1


def replicated_groups(noise: Floats, design: Design) -> Bools:
    """Tell which groups have replicates that count. ``noise`` is the sampling variance, genes by samples."""
    weight = np.zeros((design.group.max() + 1, design.subject.max() + 1))
    np.maximum.at(weight, (design.group, design.subject), _typical_precision(noise[best_measured(noise)]))
    return (weight.sum(axis=1) ** 2 / (weight**2).sum(axis=1) >= MIN_EFFECTIVE_SAMPLES) & (design.residual_df > 0)


def relative_variances(effects: Floats, noise: Floats, design: Design, replicated: Bools) -> Floats:
    """Estimate, from all genes, each sample's variance between subjects as a multiple of the pooled one.

    Without this, a small and noisy group beside a large and quiet one gives false discoveries.
    """
    if len(effects) < 2 * MIN_GENES_FOR_MEDIAN:
        return np.ones(len(design.group))
    genes, size = best_measured(noise), np.bincount(design.group)
    # Each sample counts by its typical precision, so that a small one does not drown the others.
    precision, member = _typical_precision(noise[genes]), design.member
    averaging = member * precision[:, None] / (precision @ member)
    root = np.sqrt(precision)
    centring = np.eye(len(root)) - (design.matrix @ np.linalg.pinv(design.matrix * root[:, None]) * root).T
    squares, from_noise = (effects[genes] @ centring) ** 2 @ averaging, noise[genes] @ centring**2 @ averaging
    freedom = np.maximum((centring**2).sum(axis=0) @ averaging, 1e-12)
    if (replicated := replicated & (freedom > MIN_FREEDOM)).sum() < 2:
        return np.ones(len(design.group))

    # Variable genes weigh less. They are told by all groups alike, or the noisiest would have its large values ignored.
    weight = np.ones(len(squares))
    for _ in range(4):
        total = (squares / (weight @ squares + 1e-12))[:, replicated] @ (size[replicated] - 1)
        weight = 1 / (1 + total / (np.median(total) + 1e-12))
    # What is small beside the sampling noise cannot be measured by subtracting it.
    variance = np.maximum(weight @ (squares - from_noise), weight @ from_noise / 2) / freedom
    relative = variance / np.average(variance[replicated], weights=size[replicated] - 1)
    relative = np.where(size >= MIN_SAMPLES_TO_BE_QUIET, relative, np.maximum(relative, 1))
    return np.where(replicated, relative, 1.0)[design.group]


def _typical_precision(noise: Floats) -> Floats:
    return 1 / (np.median(noise, axis=0) + TYPICAL_VARIANCE)
