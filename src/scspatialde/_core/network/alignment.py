"""Keep a section's mix of regions in its nodes' features, and its subject and condition out of them."""

import numpy as np
from scipy.spatial.distance import cdist

from ..counts import indicator
from ..types import Floats, Ints

N_REWEIGHTINGS = 5
#: More rounds follow a treatment further, but also take more of a real difference of regions for a shift.
N_ALIGNMENT_ROUNDS = 2
#: Every section is matched to this many others at most.
MAX_ANCHORS = 32
#: Matching is taken to leave at least this share of a difference in the sections' mix of regions.
MIN_MIX_LEFT = 0.25


def robust_projection(means: Floats, directions: Floats) -> Floats:
    """Return a projection on the directions, genes by components, that heeds genes less the more their sections misfit.

    ``means`` has the sections' mean profiles. A differentially expressed gene would otherwise move its sections apart,
    and be partly adjusted away.
    """
    means = means - means.mean(axis=0)
    weight = np.ones(means.shape[1])
    for _ in range(N_REWEIGHTINGS + 1):
        weighted = directions.T * weight
        projection = np.linalg.solve(weighted @ directions, weighted)
        scores = means @ projection.T
        leverage = np.minimum((projection.T * directions).sum(axis=1), 0.9)
        misfit = ((means - scores @ directions.T) ** 2).mean(axis=0) / (1 - leverage) ** 2
        typical = np.average(misfit, weights=weight * (directions**2).sum(axis=1))
        weight = 1 / (1 + misfit / (typical + 1e-12))
    return np.asarray(projection.T, dtype=np.float64)


def align_sections(features: Floats, section: Ints) -> Floats:
    """Shift each section so that its nodes lie on their mutual nearest neighbours in other sections."""
    if section.max() == 0:
        return features
    member, given = indicator(section, int(section.max()) + 1), features
    for _ in range(N_ALIGNMENT_ROUNDS):
        first, second = _mutual_pairs(features, section)
        gap = features[first] - features[second]
        squared = (gap**2).sum(axis=1)
        weight = 1 / (1 + squared / (np.median(squared) + 1e-12))  # Distant pairs are not the same tissue.
        pairs = member[first] - member[second]
        # Weighted least squares; the added ones make the shifts sum to zero.
        shifts = np.linalg.solve(((pairs.T * weight) @ pairs).toarray() + 1, (pairs.T * weight) @ gap)
        features = features - shifts[section]
    return features + _lost_mix(given, features, section)[section]


def _lost_mix(given: Floats, aligned: Floats, section: Ints) -> Floats:
    """Return the part of each section's shift that is its mix of regions, sections by components.

    Where nodes are noisy or few, pairs join unlike tissue, and pull the sections together whatever made them differ.
    That part of the shifts follows the mix that is left. It is about as large a share of the whole mix as the pairs'
    mismatch is of the variance inside sections, and anything beyond that is a true shift.
    """
    member = indicator(section, int(section.max()) + 1)
    before, mix = (member.T @ each / np.bincount(section)[:, None] for each in (given, aligned))
    first, second = _mutual_pairs(aligned, section)
    mismatch = ((aligned[first] - aligned[second]) ** 2).mean(axis=0) / ((aligned - mix[section]).var(axis=0) + 1e-12)
    shifts, mix = before - mix, mix - mix.mean(axis=0)
    slope = (shifts * mix).sum(axis=0) / ((mix**2).sum(axis=0) + 1e-12)
    return np.asarray(mix * np.clip(slope, 0, 1 / np.maximum(1 - mismatch, MIN_MIX_LEFT) - 1))


def _mutual_pairs(features: Floats, section: Ints) -> tuple[Ints, Ints]:
    """Nodes of two sections that are each other's nearest in that pair of sections."""
    starts = np.searchsorted(section, np.arange(section.max() + 1))
    first, second = [], []
    for anchor in np.unique(np.linspace(0, section.max(), MAX_ANCHORS).round()):
        anchor_nodes = np.flatnonzero(section == anchor)
        distance = cdist(features, features[anchor_nodes], "sqeuclidean")
        nearest = distance.argmin(axis=1)
        best_of_section = np.minimum.reduceat(distance, starts)
        mutual = (distance.min(axis=1) <= best_of_section[section, nearest]) & (section != anchor)
        first.append(np.flatnonzero(mutual))
        second.append(anchor_nodes[nearest[mutual]])
    return np.concatenate(first), np.concatenate(second)
