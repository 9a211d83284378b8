"""Tell changes that may be of counts leaking in from neighbouring cells of other types."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from ..counts import group_sums
from ..tiles import Matrix
from ..types import Bools, Floats, Ints

#: A cell is taken to receive at most this share of what its average neighbour holds.
MAX_LEAK = 0.5
#: The neighbours' relative change must be at least this share of the cell type's, or it would explain too little.
MIN_EXPLAINED = 0.4


def expression_around(
    counts: Matrix, edges: Iterable[Ints], kind: Ints, part: Ints, receiver: Ints, n_jobs: int
) -> Floats:
    """Sum what each cell's neighbours of other kinds express, genes by the cells' ``receiver``, which may be -1.

    A neighbour counts as the mean of its kind in its part of a section. ``edges`` come a part at a time.
    """
    group = np.unique(part * (kind.max() + 2) + kind + 1, return_inverse=True)[1]
    profiles = group_sums(counts, group, int(group.max()) + 1, n_jobs) / np.bincount(group)[:, None]
    contacts = csr_array((int(receiver.max()) + 1, len(profiles)))
    for cell, neighbor in edges:
        _, number, n_edges = np.unique(cell, return_inverse=True, return_counts=True)
        kept = (kind[cell] != kind[neighbor]) & (receiver[cell] >= 0)
        contacts += csr_array(
            (1 / n_edges[number[kept]], (receiver[cell[kept]], group[neighbor[kept]])), contacts.shape
        )
    return (contacts @ profiles).T


def may_be_spillover(own: Floats, around: Floats, weights: Floats) -> Bools:
    """Tell, by genes and contrasts, where a leak could give the change. The first two are rates, genes by samples."""
    own_change, change = own @ weights, around @ weights
    own_level, level = own @ np.abs(weights), around @ np.abs(weights)
    return (
        (own_change * change > 0)
        & (np.abs(own_change) <= MAX_LEAK * np.abs(change))
        & (np.abs(change) * own_level >= MIN_EXPLAINED * np.abs(own_change) * level)
    )
