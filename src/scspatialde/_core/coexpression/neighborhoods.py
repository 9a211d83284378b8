"""Sums over the cells near a point. No graph is stored: at 100 neighbours a cell, it would outweigh the data."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ..compute import kernel
from ..types import Floats, Ints

#: The rank of the neighbour whose distance measures the cell spacing.
SPACING_NEIGHBOR = 6


def neighbor_distances(xy: Floats) -> Floats:
    """Return each position's distance to its sixth nearest, or none if there are too few."""
    if len(xy) <= SPACING_NEIGHBOR:
        return np.empty(0)
    return KDTree(xy, balanced_tree=False).query(xy, k=[SPACING_NEIGHBOR + 1])[0].ravel()


class Neighborhoods:
    """One section's cells, sorted into strips as wide as the radius: a point's neighbours lie in three runs."""

    def __init__(self, xy: Floats, values: csr_array, radius: float) -> None:
        # On a lattice, many spots lie at exactly the radius. Rounding must not decide whether they count.
        self.radius = radius * (1 + 1e-9)
        keys = self._keys(xy)
        order = np.argsort(keys, kind="stable")
        self.keys, self.xy, self.values = keys[order], xy[order], values[order]

    def _keys(self, xy: Floats) -> np.ndarray:
        # numpy sorts complex numbers by the real part, then the imaginary.
        return np.floor(xy[:, 0] / self.radius) + 1j * xy[:, 1]

    def sums(self, points: Floats, bandwidth: float) -> tuple[Floats, Floats, Ints]:
        """Return the Gaussian-weighted sums of values within the radius, the sums of weights and the cells counted."""
        strips = self._keys(points) + np.arange(-1, 2)[:, None]
        starts = np.searchsorted(self.keys, strips - 1j * self.radius)
        stops = np.searchsorted(self.keys, strips + 1j * self.radius, side="right")
        sums, values = np.zeros((len(points), self.values.shape[1])), self.values
        rows = values.indptr, values.indices, values.data
        weights, counts = _add_neighbors(points, self.xy, starts, stops, rows, self.radius, -0.5 / bandwidth**2, sums)
        return sums, weights, counts


@kernel
def _add_neighbors(
    points: Floats,
    xy: Floats,
    starts: Ints,
    stops: Ints,
    rows: tuple[np.ndarray, np.ndarray, Floats],
    radius: float,
    decay: float,
    sums: Floats,
) -> tuple[Floats, Ints]:
    indptr, indices, data = rows
    weights, counts = np.zeros(len(points)), np.zeros(len(points), np.int64)
    for point in range(len(points)):
        row = sums[point]
        for strip in range(len(starts)):
            for cell in range(starts[strip, point], stops[strip, point]):
                square = 0.0
                for axis in range(xy.shape[1]):
                    square += (xy[cell, axis] - points[point, axis]) ** 2
                if square <= radius**2:
                    weight = np.exp(decay * square)
                    weights[point] += weight
                    counts[point] += 1
                    for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                        row[np.uint32(indices[entry])] += weight * data[entry]
    return weights, counts
