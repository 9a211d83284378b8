"""Similarity network fusion (Wang et al. 2014) of the genes' weights in the subnetworks."""

from functools import reduce

import numpy as np
from scipy import sparse

from ..compute import progress

N_ROUNDS = 20
#: The width of the affinity, as a share of the local distances.
WIDTH = 0.5


def affinity(weights: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Return how alike each two genes' weights are, on the scale of the distances to their nearest others."""
    distance = np.abs(np.subtract.outer(weights, weights))
    local = np.partition(distance, n_neighbors, axis=1)[:, : n_neighbors + 1].sum(axis=1) / n_neighbors
    sd = WIDTH * (np.add.outer(local, local) + distance) / 3 + np.finfo(weights.dtype).eps
    return np.exp(-0.5 * np.square(distance / sd)) / (sd * (2 * np.pi) ** 0.5)


def fuse(u: np.ndarray, n_neighbors: int) -> np.ndarray:
    """Fuse the affinities of the columns of ``u``, in its precision. A single column gives its own affinity."""
    views = [_normalised(affinity(weights, n_neighbors)) for weights in u.T]
    nearest = [_nearest(view, n_neighbors) for view in views]
    n_rounds = N_ROUNDS if len(views) > 1 else 0
    for _ in progress(n_rounds, "Fusing", "round", iter(range(n_rounds))):
        total = reduce(np.add, views)
        for number, local in enumerate(nearest):
            # The sum of the other views serves for their mean, since rows are rescaled.
            views[number] = _normalised(local @ (local @ (total - views[number])).T)
    return _normalised(reduce(np.add, views))


def _normalised(similarity: np.ndarray) -> np.ndarray:
    """Give each gene half of its row, and the others the rest; then symmetrise. ``similarity`` is overwritten."""
    np.fill_diagonal(similarity, 0)
    similarity /= 4 * similarity.sum(axis=1, keepdims=True)
    np.fill_diagonal(similarity, 0.25)
    return similarity + similarity.T


def _nearest(view: np.ndarray, n_neighbors: int) -> sparse.csr_array:
    """Keep the largest entries of each row, scaled to a sum of 1."""
    columns = np.argpartition(view, -n_neighbors, axis=1)[:, -n_neighbors:]
    kept = np.take_along_axis(view, columns, axis=1)
    kept /= kept.sum(axis=1, keepdims=True)
    return sparse.csr_array((kept.ravel(), columns.ravel(), n_neighbors * np.arange(len(view) + 1)), view.shape)
