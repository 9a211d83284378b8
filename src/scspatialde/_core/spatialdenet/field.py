"""The Markov random field's precision matrix, and linear solves with it.

A nearest-neighbour graph in several dimensions fills in under Cholesky, so systems are solved by conjugate gradients.
The samples' intercepts are eliminated from them: each touches few nodes, and no other intercept.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ..compute import in_place, subkernel
from ..types import Floats, Ints
from .lanes import LINE_BYTES, above, any_above, lines, load, store

MAX_ITERATIONS = 200
TINY = 1e-30


class Laplacian(NamedTuple):
    """The weighted graph Laplacian Q. The field sums to zero in each component of the graph.

    Rows are padded with links of weight zero to a multiple of four, which the solver takes at a time.
    """

    indptr: NDArray[np.uint32]
    indices: NDArray[np.uint32]
    weights: Floats
    degree: Floats
    component: Ints
    n_components: int
    #: The nodes in the order of their components, and where each of those starts.
    members: NDArray[np.uint32]
    starts: NDArray[np.uint32]


class Pairs(NamedTuple):
    """The nodes and samples that share cells, in the order of the samples."""

    node: NDArray[np.uint32]
    #: Where each sample's pairs start.
    starts: NDArray[np.uint32]
    #: The pair that each patch belongs to.
    of_patch: Ints


class System(NamedTuple):
    """The matrix ``diag(information) + tau * Q - C @ diag(own_variance) @ C.T``, where C is nodes by intercepts."""

    graph: Laplacian
    tau: float
    information: Floats
    pairs: Pairs
    #: The entries of C: pairs by the two parts.
    coupling: Floats
    #: One an intercept: those of the first part, and then those of the second.
    own_variance: Floats


def pair_up(node: Ints, sample: Ints) -> Pairs:
    """Find the pairs from each patch's node and sample."""
    _, member, of_patch = np.unique(sample * (node.max() + 1) + node, return_index=True, return_inverse=True)
    return Pairs(node[member].astype(np.uint32), _starts(sample[member]), of_patch)


def laplacian(links: csr_array) -> Laplacian:
    """Lay out a symmetric adjacency matrix for the kernels."""
    n_components, component = connected_components(links, directed=False)
    n_links = np.diff(links.indptr)
    indptr = np.concatenate([[0], np.cumsum(-(-n_links // 4) * 4)])
    position = np.arange(links.nnz) + np.repeat(indptr[:-1] - links.indptr[:-1], n_links)
    indices, weights = np.zeros(indptr[-1], dtype=np.uint32), np.zeros(indptr[-1])
    indices[position], weights[position] = links.indices, links.data
    return Laplacian(
        indptr.astype(np.uint32),
        indices,
        weights,
        np.asarray(links.sum(axis=1), dtype=np.float64),
        component.astype(np.int64),
        int(n_components),
        np.argsort(component, kind="stable").astype(np.uint32),
        _starts(component),
    )


def _starts(labels: Ints) -> NDArray[np.uint32]:
    return np.append(0, np.cumsum(np.bincount(labels))).astype(np.uint32)


@in_place
def roughness(graph: Laplacian, field: Floats, gradient: Floats) -> float:
    """Write ``Q @ field`` to ``gradient``, and return ``field @ Q @ field``."""
    total = 0.0
    for node in range(len(field)):
        value = graph.degree[node] * field[node]
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            value -= graph.weights[edge] * field[graph.indices[edge]]
        gradient[node] = value
        total += value * field[node]
    return total


@in_place
def to_intercepts(system: System, x: Floats, first: int, out: Floats) -> None:
    """Write ``own_variance * (C.T @ x)`` to ``out``, in the line of columns from ``first``."""
    node, starts, coupling, n_samples = system.pairs.node, system.pairs.starts, system.coupling, len(out) // 2
    for sample in range(n_samples):
        a = b = 0.0 * load(out, sample, first)
        for pair in range(np.uint64(starts[sample]), np.uint64(starts[sample + 1])):
            line = load(x, node[pair], first)
            a += coupling[pair, 0] * line
            b += coupling[pair, 1] * line
        store(out, sample, first, system.own_variance[sample] * a)
        store(out, n_samples + sample, first, system.own_variance[n_samples + sample] * b)


@in_place
def subtract_intercepts(system: System, intercepts: Floats, first: int, out: Floats) -> None:
    """Subtract ``C @ intercepts`` from ``out``, in the line of columns from ``first``."""
    node, starts, coupling, n_samples = system.pairs.node, system.pairs.starts, system.coupling, len(intercepts) // 2
    for sample in range(n_samples):
        a, b = load(intercepts, sample, first), load(intercepts, n_samples + sample, first)
        for pair in range(np.uint64(starts[sample]), np.uint64(starts[sample + 1])):
            store(out, node[pair], first, load(out, node[pair], first) - coupling[pair, 0] * a - coupling[pair, 1] * b)


@subkernel
def solve(system: System, rhs: Floats, x: Floats, tolerance: float) -> Floats:
    """Improve ``x`` towards the zero-sum solution of ``system @ x = rhs``; return the residual.

    The columns are separate problems, and those of a line advance together. Each must reach the ``tolerance``, a
    squared residual relative to its right-hand side. Single precision will do, and is twice as fast.
    """
    (n_nodes, n_columns), graph = rhs.shape, system.graph
    residual, direction = lines(n_nodes, n_columns, rhs.dtype), lines(n_nodes, n_columns, rhs.dtype)
    product, intercepts = lines(n_nodes, n_columns, rhs.dtype), lines(len(system.own_variance), n_columns, rhs.dtype)
    inverse = np.zeros(n_nodes)
    for node in range(n_nodes):
        inverse[node] = 1 / (system.information[node] + system.tau * graph.degree[node] + 1e-12)

    for first in range(0, n_columns, LINE_BYTES // rhs.itemsize):
        _multiply(system, x, first, intercepts, product)
        target = previous = zero = 0.0 * load(rhs, 0, first)
        for node in range(n_nodes):
            line = load(rhs, node, first)
            store(residual, node, first, line - load(product, node, first))
            target += tolerance * inverse[node] * line * line

        for iteration in range(MAX_ITERATIONS):
            # A column that is far ahead of the others rests, before rounding is all that it has left.
            size = above(_project(graph, inverse, residual, first), TINY + 1e-5 * target)
            if iteration > 0 and not any_above(size, 1e-20 + target):
                break
            ratio = size / (TINY + previous) if iteration > 0 else zero
            for node in range(n_nodes):
                line = inverse[node] * load(residual, node, first) + ratio * load(direction, node, first)
                store(direction, node, first, line)
            _multiply(system, direction, first, intercepts, product)
            curvature = zero
            for node in range(n_nodes):
                curvature += load(direction, node, first) * load(product, node, first)
            ratio, previous = size / (TINY + curvature), size
            for node in range(n_nodes):
                store(x, node, first, load(x, node, first) + ratio * load(direction, node, first))
                store(residual, node, first, load(residual, node, first) - ratio * load(product, node, first))
    return residual


@in_place
def _multiply(system: System, x: Floats, first: int, intercepts: Floats, product: Floats) -> None:
    """Write the system's matrix times a line of ``x`` to ``product``. ``intercepts`` is space to work in."""
    indptr, indices, weights, degree = system.graph[:4]
    for node in range(len(x)):
        own = load(x, node, first)
        total = degree[node] * own
        for edge in range(indptr[node], indptr[node + 1], 4):
            i, j, k, m = np.uint64(edge), np.uint64(edge + 1), np.uint64(edge + 2), np.uint64(edge + 3)
            linked = weights[i] * load(x, indices[i], first) + weights[j] * load(x, indices[j], first)
            total -= linked + weights[k] * load(x, indices[k], first) + weights[m] * load(x, indices[m], first)
        store(product, node, first, system.information[node] * own + system.tau * total)
    to_intercepts(system, x, first, intercepts)
    subtract_intercepts(system, intercepts, first, product)


@in_place
def _project(graph: Laplacian, inverse: Floats, residual: Floats, first: int) -> Any:
    """Remove the part of the residual that the zero-sum constraints absorb; return its line of scaled squared norms."""
    size = zero = 0.0 * load(residual, 0, first)
    for component in range(graph.n_components):
        nodes, total, mass = graph.members[graph.starts[component] : graph.starts[component + 1]], zero, 0.0
        for node in nodes:
            total += inverse[node] * load(residual, node, first)
            mass += inverse[node]
        mean = 1 / mass * total
        for node in nodes:
            line = load(residual, node, first) - mean
            store(residual, node, first, line)
            size += inverse[node] * line * line
    return size
