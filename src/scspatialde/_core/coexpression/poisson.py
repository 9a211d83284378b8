"""SpaceX's spatial Poisson model, fitted to one cluster of cells, many genes at once.

A count is Poisson with mean depth * exp(a + s + e). The field s has the covariance ``spatial`` * K, with K a Gaussian
kernel, and each cell's own e has the variance ``own``. K is replaced by B Bᵀ for a sparse B, so that s = B w.
"""

from itertools import product

import numpy as np
from scipy.sparse import block_diag, csr_array
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist, pdist

from ..counts import members
from ..types import Floats, Ints
from .cells import Cells
from .correlation import slabs
from .neighborhoods import Neighborhoods

#: Where the bumps are cut, in bandwidths.
REACH = 2.2
#: Limits of both variances. Moments of a rare gene can give any value.
VARIANCE_RANGE = (0.01, 4.0)
N_NEWTON_STEPS = 6
N_GRADIENT_STEPS = 6


def cell_effects(cells: Cells, bandwidth: float, *, filter_twice: bool, pool: bool = False) -> np.ndarray:
    """Return e, cells by genes, with the cells grouped by section. It is 0 for a gene that was not detected.

    ``filter_twice`` takes the spatial part out of the residuals once more, as the original does. ``pool`` gives all
    sections one intercept, as it does too.
    """
    sections = members(cells.section)
    basis = csr_array(block_diag([bumps(cells.xy[rows], bandwidth) for rows in sections], format="csr"))
    cells = cells.take(np.concatenate(sections))
    sizes = np.array([len(cells.depth)] if pool else [len(rows) for rows in sections])
    spatial, own = variances(cells, bandwidth)
    by_gene, effects = cells.values.tocsc(), np.zeros(cells.values.shape, dtype=np.float32)
    detected = np.flatnonzero(np.diff(by_gene.indptr))
    for part in slabs(len(detected), len(effects)):
        genes = detected[part]
        found = fit(by_gene[:, genes].toarray(order="C"), cells.depth, basis, spatial[genes], own[genes], sizes)
        if filter_twice:
            start = np.zeros((basis.shape[1], len(genes)))
            found -= basis @ _ridge(basis, np.ones_like(found), found, own[genes] / spatial[genes], start, 30)
        effects[:, genes] = found
    return effects


def bumps(xy: Floats, bandwidth: float) -> csr_array:
    """Return B, cells by the nodes of a square grid, such that B Bᵀ is close to exp(-d² / 2 bandwidth²)."""
    place = (xy - xy.min(axis=0)) / bandwidth + 2
    home = np.round(place).astype(np.int64)
    offsets = np.array(list(product(range(-2, 3), repeat=xy.shape[1])))
    square = cdist(place - home, offsets, "sqeuclidean")
    cell, offset = np.nonzero(square <= REACH**2)
    strides = np.cumprod([1, *(home.max(axis=0)[:-1] + 3)])
    node = np.unique((home @ strides)[cell] + (offsets @ strides)[offset], return_inverse=True)[1]
    height = np.exp(-square[cell, offset])
    return csr_array((height / np.sqrt(np.bincount(cell, height**2))[cell], (cell, node)))


def variances(cells: Cells, bandwidth: float) -> tuple[Floats, Floats]:
    """Estimate each gene's two variances, from products of counts within a cell and between nearby cells."""
    counts, depth = cells.values, cells.depth
    sums, squares = counts.sum(axis=0), counts.power(2).sum(axis=0)
    rate = np.maximum(sums, 1) / depth.sum()
    total = np.log(np.maximum((squares - sums) / (rate**2 * (depth @ depth)), 1))

    depths = csr_array(depth[:, None])
    (expected,), (weighted,) = (_pair_products(cells, depths, bandwidth, width) for width in (np.inf, bandwidth))
    spatial = np.zeros_like(total)
    if expected > 1e-9 * (depth @ depth):
        excess = _pair_products(cells, counts, bandwidth, np.inf) / (rate**2 * expected)
        spatial = np.log(np.maximum(excess, 1)) / (weighted / expected)
    return np.clip(spatial, *VARIANCE_RANGE), np.clip(total - spatial, *VARIANCE_RANGE)


def _pair_products(cells: Cells, values: csr_array, radius: float, bandwidth: float) -> Floats:
    """Sum each column's kernel-weighted products over the pairs of different cells within ``radius``."""
    total = np.zeros(values.shape[1])
    for section in members(cells.section):
        near = Neighborhoods(cells.xy[section], values[section], radius)
        for rows in slabs(*near.values.shape):
            centre = near.values[rows].toarray()
            total += _dots(centre, near.sums(near.xy[rows], bandwidth)[0] - centre)
    return total


def fit(
    counts: Floats, depth: Floats, basis: csr_array, spatial: Floats, own: Floats, sizes: Ints | None = None
) -> Floats:
    """Return e at the posterior mode, by Newton steps in which e is eliminated.

    Runs of cells of these ``sizes`` have an intercept each; by default all cells share one.
    """

    def total(values: Floats) -> Floats:
        if sizes is None or len(sizes) == 1:
            return values.sum(axis=0)
        return np.repeat(np.add.reduceat(values, np.cumsum(sizes) - sizes), sizes, axis=0)

    nodes, latent = np.zeros((basis.shape[1], counts.shape[1])), np.zeros_like(counts)
    sums = np.maximum(total(counts), 1e-9)  # A section may lack the gene.
    for _ in range(N_NEWTON_STEPS):
        mean = depth[:, None] * np.exp(latent)
        mean *= sums / total(mean)  # The intercept's exact update.
        # A full step from a mean far below the count would overshoot.
        target = latent + np.minimum(counts / mean - 1, 2)
        weight = mean / (1 + own * mean)
        target -= total(weight * target) / total(weight)
        nodes = _ridge(basis, weight, target, 1 / spatial, nodes, N_GRADIENT_STEPS)
        field = basis @ nodes
        effects = own * weight * (target - field)
        latent = field + effects
    return effects


def _ridge(basis: csr_array, weight: Floats, target: Floats, penalty: Floats, start: Floats, n_steps: int) -> Floats:
    """Approach each column's solution of (Bᵀ W B + penalty) w = Bᵀ W target, by preconditioned conjugate gradients."""
    across = basis.T
    diagonal = across.power(2) @ weight + penalty
    nodes, residual = start.copy(), across @ (weight * (target - basis @ start)) - penalty * start
    direction, previous, tiny = np.zeros_like(nodes), np.ones(len(penalty)), np.finfo(np.float64).tiny
    for _ in range(n_steps):
        scaled = residual / diagonal
        size = _dots(residual, scaled)
        direction = scaled + size / (previous + tiny) * direction
        image = across @ (weight * (basis @ direction)) + penalty * direction
        step = size / (_dots(direction, image) + tiny)
        nodes += step * direction
        residual -= step * image
        previous = size
    return nodes


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)


def published_bandwidth(cells: Cells) -> float:
    """Return the original's bandwidth, from the smallest and the largest distance between two cells of a section."""
    smallest, largest = np.inf, 0.0
    for rows in members(cells.section):
        xy = np.unique(cells.xy[rows], axis=0)
        if len(xy) > 1:
            smallest = min(smallest, KDTree(xy).query(xy, k=[2])[0].min())
            corners = xy[ConvexHull(xy, qhull_options="QJ").vertices] if len(xy) > 100 else xy
            largest = max(largest, pdist(corners).max())
    # With one position a section, every bandwidth gives the same kernel.
    return float((smallest / 2) ** (5 / 9) * (2 * largest) ** (4 / 9)) if largest else 1.0
