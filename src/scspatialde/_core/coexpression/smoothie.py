"""Smoothie: expression averaged with a Gaussian kernel, at each cell or on a grid."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from ..types import Floats
from .correlation import slabs
from .neighborhoods import Neighborhoods

#: The kernel's radius, in bandwidths.
REACH = 3


def smooth(
    xy: Floats, values: csr_array, bandwidth: float, *, min_neighbors: int, grid: bool, keep_isolated: bool
) -> Iterator[Floats]:
    """Yield one section's smoothed values in blocks of points.

    Points with too few neighbours are dropped. ``keep_isolated`` makes them rows of zeros, as the original does, which
    raises every correlation.
    """
    near = Neighborhoods(xy, values, REACH * bandwidth)
    points = hexagonal_grid(xy, bandwidth) if grid else near.xy
    for rows in slabs(len(points), values.shape[1]):
        sums, weights, counts = near.sums(points[rows], bandwidth)
        enough = counts >= min_neighbors
        sums *= (enough / weights)[:, None]
        yield sums if keep_isolated else sums[enough]


def hexagonal_grid(xy: Floats, spacing: float) -> Floats:
    """Return the points of a hexagonal grid over the section that have a cell within a quarter of the spacing."""
    origin, step = xy.min(axis=0), spacing * np.array([1, np.sqrt(3) / 2])
    place = (xy - origin) / step
    # Only a cell's nearest point can be that close, so the empty parts of the grid are never made.
    row = np.round(place[:, 1])
    indent = row % 2 / 2
    nearest = np.column_stack([np.round(place[:, 0] - indent) + indent, row])
    close = np.linalg.norm((nearest - place) * step, axis=1) <= spacing / 4
    inside = (nearest[:, 0] + indent <= place[:, 0].max()) & (row <= place[:, 1].max())
    return origin + step * np.unique(nearest[close & inside], axis=0)
