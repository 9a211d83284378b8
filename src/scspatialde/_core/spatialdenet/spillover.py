"""Tell changes that may be of counts leaking in from neighbouring cells of other types."""

import numpy as np
from scipy.sparse import csr_array

from ..counts import group_sums, indicator
from ..tiles import Matrix
from ..types import Bools, Floats, Ints

#: A cell is taken to receive at most this share of what its average neighbour holds.
MAX_LEAK = 0.5
#: The neighbours' relative change must be at least this share of the cell type's, or it would explain too little.
MIN_EXPLAINED = 0.4


class Neighbors:
    """What each cell's neighbours of other types express, as the means of those types in its part of a section."""

    def __init__(self, counts: Matrix, edges: Ints, kind: Ints, part: Ints, n_jobs: int = 1) -> None:
        group = np.unique(part * (kind.max() + 2) + kind + 1, return_inverse=True)[1]
        self.profiles = group_sums(counts, group, int(group.max()) + 1, n_jobs) / np.bincount(group)[:, None]
        cell, neighbor = edges[:, kind[edges[0]] != kind[edges[1]]]
        share = 1 / np.bincount(edges[0], minlength=len(kind))[cell]
        self.contacts = csr_array((share, (cell, group[neighbor])), shape=(len(kind), len(self.profiles)))

    def totals(self, rows: Ints, sample: Ints) -> Floats:
        """Sum that expression over the cells in ``rows``, genes by their samples."""
        return (indicator(sample, int(sample.max()) + 1).T @ self.contacts[rows] @ self.profiles).T


def may_be_spillover(own: Floats, around: Floats, weights: Floats) -> Bools:
    """Tell, by genes and contrasts, where a leak could give the change. The first two are rates, genes by samples."""
    own_change, change = own @ weights, around @ weights
    own_level, level = own @ np.abs(weights), around @ np.abs(weights)
    return (
        (own_change * change > 0)
        & (np.abs(own_change) <= MAX_LEAK * np.abs(change))
        & (np.abs(change) * own_level >= MIN_EXPLAINED * np.abs(own_change) * level)
    )
