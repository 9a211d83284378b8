"""hdWGCNA's metacells: groups of neighbouring cells that overlap little."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from ..compute import kernel
from ..types import Floats, Ints
from .correlation import cosines, dense_rows, inverse_norms, scatter, slabs

#: From positions and a number k, each position's k nearest others, a row each.
FindNeighbors = Callable[[Floats, int], Ints]

N_COMPONENTS = 30
TRIES_PER_METACELL = 5


def principal_components(values: csr_array) -> Floats:
    """Return the cells' scores on the leading components of the standardised genes."""
    products, _ = scatter(dense_rows(values), values.shape[1])
    axes = np.linalg.eigh(cosines(products))[1][:, -N_COMPONENTS:]
    scores = values @ (inverse_norms(products)[:, None] * axes)
    return scores - scores.mean(axis=0)


def nearest_in_components(scores: Floats, seeds: Ints, size: int) -> Ints:
    """Return each seed and its nearest cells. Trees do not help in 30 dimensions, so all distances are computed."""
    half_squares, found = (scores**2).sum(axis=1) / 2, []
    for part in slabs(len(seeds), len(scores)):
        distance = half_squares - scores[seeds[part]] @ scores.T
        distance[np.arange(len(distance)), seeds[part]] = -np.inf
        found.append(np.argpartition(distance, size - 1, axis=1)[:, :size].copy())
    return np.vstack(found)


def choose_metacells(
    positions: Floats,
    find_neighbors: FindNeighbors | None,
    rng: np.random.Generator,
    *,
    size: int,
    max_shared: int,
    max_metacells: int,
) -> Ints:
    """Return each metacell's cells, a row each. Without ``find_neighbors``, the positions are principal components."""
    seeds = rng.permutation(len(positions))[: TRIES_PER_METACELL * max_metacells]
    if find_neighbors is None:
        candidates = nearest_in_components(positions, seeds, size)
    else:
        candidates = np.column_stack([seeds, find_neighbors(positions, size - 1)[seeds]])
    return candidates[_keep_distinct(candidates, len(positions), max_shared)[:max_metacells]]


def averaging_matrix(metacells: Ints, n_cells: int) -> csr_array:
    """Return the matrix, metacells by cells, that takes each metacell's mean."""
    n_metacells, size = metacells.shape
    entries = np.full(metacells.size, 1 / size), metacells.ravel(), size * np.arange(n_metacells + 1)
    return csr_array(entries, shape=(n_metacells, n_cells))


@kernel
def _keep_distinct(candidates: Ints, n_cells: int, max_shared: int) -> Ints:
    """Go through the candidates, and keep each that shares at most ``max_shared`` cells with any kept before."""
    n_candidates, size = candidates.shape
    # A linked list for each cell, of its entries in the kept candidates.
    latest, earlier = np.full(n_cells, -1), np.empty(candidates.size, np.int64)
    shared, counted_for = np.zeros(n_candidates, np.int64), np.full(n_candidates, -1)
    kept = np.ones(n_candidates, np.bool_)
    for candidate in range(n_candidates):
        for cell in candidates[candidate]:
            entry = latest[cell]
            while entry >= 0 and kept[candidate]:
                other = entry // size
                shared[other] = shared[other] + 1 if counted_for[other] == candidate else 1
                counted_for[other], kept[candidate] = candidate, shared[other] <= max_shared
                entry = earlier[entry]
        if kept[candidate]:
            for slot, cell in enumerate(candidates[candidate]):
                entry = candidate * size + slot
                earlier[entry], latest[cell] = latest[cell], entry
    return np.flatnonzero(kept)
