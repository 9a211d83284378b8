"""Keep a section's mix of regions in its nodes' features, and its subject and condition out of them."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ..types import Floats, Ints

N_REWEIGHTINGS = 5
#: More rounds follow a treatment further, but also take more of a real difference of regions for a shift.
N_ALIGNMENT_ROUNDS = 2
#: Every section is matched to this many others at most.
MAX_ANCHORS = 32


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
    n_sections = section.max() + 1
    for _ in range(N_ALIGNMENT_ROUNDS if n_sections > 1 else 0):
        first, second = _mutual_pairs(features, section)
        gap = features[first] - features[second]
        squared = (gap**2).sum(axis=1)
        weight = 1 / (1 + squared / (np.median(squared) + 1e-12))  # Distant pairs are not the same tissue.
        member = csr_array((np.ones(len(section)), (np.arange(len(section)), section)))
        pairs = member[first] - member[second]
        # Weighted least squares; the added ones make the shifts sum to zero.
        shifts = np.linalg.solve(((pairs.T * weight) @ pairs).toarray() + 1, (pairs.T * weight) @ gap)
        features = features - shifts[section]
    return features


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
