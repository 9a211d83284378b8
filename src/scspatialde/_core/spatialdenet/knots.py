"""Replace the cells of a node by a few weighted knots, so that fitting costs nothing more for more cells.

Within a node and sample only the depth varies, and the likelihood is smooth in log depth. Interpolating it on the
Gauss quadrature knots of those cells' own depths leaves three weighted sums a knot: cells, detections and counts.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..compute import kernel
from ..counts import sum_by
from ..tiles import Matrix, Tile, tiles
from ..types import Floats, Ints

N_KNOTS = 4
#: Widest range of log depth that one set of knots covers.
MAX_SPAN = 3.5

#: The histogram has a bin for each count below this, and ``BINS_PER_OCTAVE`` for each doubling above.
EXACT_BINS = 64
BINS_PER_OCTAVE = 16
N_BINS = EXACT_BINS + 26 * BINS_PER_OCTAVE


class Patches(NamedTuple):
    """Sets of cells that share a node, a sample, a band of depth and a cluster of their covariates."""

    node: Ints
    sample: Ints
    #: Patches by knots.
    log_depth: Floats
    #: Patches by knots: the weighted number of cells.
    cells: Floats
    #: Patches by covariates of the cells, averaged by depth; may have no columns.
    covariates: Floats


class Interpolation(NamedTuple):
    """How each cell is spread over the knots of its patch."""

    #: The cell's row in the matrix of counts; in order.
    row: Ints
    patch: Ints
    weights: Floats


class GeneSums(NamedTuple):
    """All that the likelihood needs of a block of genes."""

    #: Patches by genes by knots.
    detected: Floats
    #: Patches by genes by knots.
    counts: Floats
    #: Like ``counts``, which it repeats unless the values are intensities. Then it sums their logs.
    response: Floats
    #: Genes by bins by (number of cells, sum of their counts). Intensities have one bin, and sum their squared logs.
    histogram: Floats


def place_knots(
    rows: Ints, node: Ints, sample: Ints, log_depth: Floats, covariates: Floats, cluster: Ints
) -> tuple[Patches, Interpolation]:
    """Group the cells into patches and place their knots. Each argument has a value, or a row, for each cell."""
    group = _renumber(node * (sample.max() + 1) + sample) * (cluster.max() + 1) + cluster
    patch = _split_into_patches(group, log_depth)
    knots, weights = _gauss_knots(patch, log_depth)
    member = np.empty(len(knots), dtype=np.int64)
    member[patch] = np.arange(len(patch))
    cells = np.column_stack([sum_by(patch, column) for column in weights.T])
    depth = np.exp(log_depth)
    averaging = csr_array((depth / sum_by(patch, depth)[patch], (patch, np.arange(len(patch)))))
    patches = Patches(node[member], sample[member], knots, cells, np.ascontiguousarray(averaging @ covariates))
    return patches, Interpolation(rows, patch, weights)


def _renumber(labels: Ints) -> Ints:
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def _split_into_patches(group: Ints, x: Floats) -> Ints:
    group = _renumber(group)
    low, high = np.full(group.max() + 1, np.inf), np.full(group.max() + 1, -np.inf)
    np.minimum.at(low, group, x)
    np.maximum.at(high, group, x)
    span = high - low + 1e-9
    n_bands = np.ceil(span / MAX_SPAN)
    band = ((x - low[group]) * (n_bands / span)[group]).astype(np.int64)
    return _renumber(group * int(n_bands.max()) + band)


def _gauss_knots(patch: Ints, x: Floats) -> tuple[Floats, Floats]:
    """Knots by patch, and Lagrange weights by cell, from the orthonormal polynomials of each patch's ``x``.

    A patch with fewer distinct values than knots is represented exactly; its spare knots get no weight.
    """
    size = np.bincount(patch)
    polynomials = np.ones((N_KNOTS, len(x)))
    jacobi = np.zeros((len(size), N_KNOTS, N_KNOTS))
    for degree, current in enumerate(polynomials):
        following = x * current
        jacobi[:, degree, degree] = sum_by(patch, following * current) / size
        if degree + 1 < N_KNOTS:
            for earlier in range(max(degree - 1, 0), degree + 1):
                following -= jacobi[:, degree, earlier][patch] * polynomials[earlier]
            norm = np.sqrt(sum_by(patch, following**2) / size)
            norm[norm < 1e-5] = 0
            jacobi[:, degree + 1, degree] = norm
            polynomials[degree + 1] = following / np.where(norm > 0, norm, np.inf)[patch]
    knots, vectors = np.linalg.eigh(jacobi)
    return knots, _combine(polynomials, vectors * vectors[:, :1], patch)


@kernel
def _combine(polynomials: Floats, coefficients: Floats, patch: Ints) -> Floats:
    """Multiply each cell's polynomials by its patch's matrix, without a copy of that for each cell."""
    weights = np.zeros((len(patch), N_KNOTS))
    for cell in range(len(patch)):
        for degree in range(N_KNOTS):
            for knot in range(N_KNOTS):
                weights[cell, knot] += polynomials[degree, cell] * coefficients[patch[cell], degree, knot]
    return weights


def sum_genes(counts: Matrix, genes: slice, spread: Interpolation, n_patches: int, lognormal: bool) -> GeneSums:
    """Gather a block of genes in one pass."""
    sums = np.zeros((n_patches, genes.stop - genes.start, 2 + lognormal, N_KNOTS))
    histogram = np.zeros((genes.stop - genes.start, 1 if lognormal else N_BINS, 2))
    for tile in tiles(counts, spread.row, genes):
        _gather(tile, spread.patch, spread.weights, sums, histogram)
    return GeneSums(sums[:, :, 0], sums[:, :, 1], sums[:, :, -1], histogram)


@kernel
def _gather(tile: Tile, patches: Ints, weights: Floats, sums: Floats, histogram: Floats) -> None:
    lognormal = sums.shape[2] > 2
    for entry in range(len(tile.value)):
        cell, gene, count = tile.cell[entry], tile.gene[entry], tile.value[entry]
        if count == 0:
            continue
        patch = np.uint64(patches[cell])
        # Held in locals, because the compiler cannot know that writing the sums leaves them alone.
        own = weights[cell, 0], weights[cell, 1], weights[cell, 2], weights[cell, 3]
        for knot in range(N_KNOTS):
            sums[patch, gene, 0, knot] += own[knot]
            sums[patch, gene, 1, knot] += own[knot] * count
        if lognormal:
            log = np.log(count)
            for knot in range(N_KNOTS):
                sums[patch, gene, 2, knot] += own[knot] * log
            histogram[gene, 0, 0] += 1
            histogram[gene, 0, 1] += log**2
            continue
        position = int(min(count, EXACT_BINS))
        if count >= EXACT_BINS:
            position = min(position + int(BINS_PER_OCTAVE * np.log2(count / EXACT_BINS)), N_BINS - 1)
        histogram[gene, np.uint64(position), 0] += 1
        histogram[gene, np.uint64(position), 1] += count
