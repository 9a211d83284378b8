"""The Markov random field's precision matrix, and linear solves with it.

A nearest-neighbour graph in several dimensions fills in under Cholesky, so systems are solved by conjugate gradients.
The samples' intercepts are eliminated from them: each touches few nodes, and no other intercept.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ..compute import kernel
from ..types import Floats, Ints
from .lanes import LINE_BYTES, lines, load, store

MAX_ITERATIONS = 200
#: The rows in which the solver keeps a number for each column.
ZERO, TARGET, SIZE, PREVIOUS, CURVATURE, RATIO = range(6)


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


class Pairs(NamedTuple):
    """The nodes and samples that share cells."""

    node: NDArray[np.uint32]
    sample: NDArray[np.uint32]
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
    _, member, of_patch = np.unique(node * (sample.max() + 1) + sample, return_index=True, return_inverse=True)
    return Pairs(node[member].astype(np.uint32), sample[member].astype(np.uint32), of_patch)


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
    )


@kernel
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


@kernel
def to_intercepts(system: System, x: Floats, first: int, out: Floats) -> None:
    """Write ``own_variance * (C.T @ x)`` to ``out``, in the line of columns from ``first``."""
    node, sample, coupling, n_samples = system.pairs.node, system.pairs.sample, system.coupling, len(out) // 2
    for row in range(len(out)):
        for lane in range(LINE_BYTES // out.itemsize):
            out[row, first + lane] = 0
    for pair in range(len(node)):
        line, a, b = load(x, node[pair], first), sample[pair], n_samples + sample[pair]
        store(out, a, first, load(out, a, first) + coupling[pair, 0] * line)
        store(out, b, first, load(out, b, first) + coupling[pair, 1] * line)
    for row in range(len(out)):
        store(out, row, first, system.own_variance[row] * load(out, row, first))


@kernel
def subtract_intercepts(system: System, intercepts: Floats, first: int, out: Floats) -> None:
    """Subtract ``C @ intercepts`` from ``out``, in the line of columns from ``first``."""
    node, sample, coupling = system.pairs.node, system.pairs.sample, system.coupling
    for pair in range(len(node)):
        a, b = load(intercepts, sample[pair], first), load(intercepts, len(intercepts) // 2 + sample[pair], first)
        store(out, node[pair], first, load(out, node[pair], first) - coupling[pair, 0] * a - coupling[pair, 1] * b)


@kernel
def solve(system: System, rhs: Floats, x: Floats, tolerance: float) -> Floats:
    """Improve ``x`` towards the zero-sum solution of ``system @ x = rhs``; return the residual.

    The columns are separate problems, and those of a line advance together. Each must reach the ``tolerance``, a
    squared residual relative to its right-hand side. Single precision will do, and is twice as fast.
    """
    (n_nodes, n_columns), n_lanes, graph = rhs.shape, LINE_BYTES // rhs.itemsize, system.graph
    residual, direction = lines(n_nodes, n_columns, rhs.dtype), lines(n_nodes, n_columns, rhs.dtype)
    product, intercepts = lines(n_nodes, n_columns, rhs.dtype), lines(len(system.own_variance), n_columns, rhs.dtype)
    inverse, mass = np.empty(n_nodes), np.zeros(graph.n_components)
    for node in range(n_nodes):
        inverse[node] = 1 / (system.information[node] + system.tau * graph.degree[node] + 1e-12)
        mass[graph.component[node]] += inverse[node]

    for first in range(0, n_columns, n_lanes):
        numbers = lines(6, n_lanes, rhs.dtype)
        _multiply(system, x, first, intercepts, product)
        total = load(numbers, ZERO, 0)
        for node in range(n_nodes):
            line = load(rhs, node, first)
            store(residual, node, first, line - load(product, node, first))
            total += inverse[node] * line * line
        store(numbers, TARGET, 0, tolerance * total)

        for iteration in range(MAX_ITERATIONS):
            _project(graph, inverse, mass, residual, first, numbers)
            done = iteration > 0
            for lane in range(n_lanes):
                size, target, previous = numbers[SIZE, lane], numbers[TARGET, lane], numbers[PREVIOUS, lane]
                done &= size <= target + 1e-20
                numbers[RATIO, lane] = size / previous if previous > 0 else 0.0
                # A column that is far ahead of the others rests, before rounding is all that it has left.
                numbers[PREVIOUS, lane] = size if size > 1e-5 * target + 1e-30 else 0.0
            if done:
                break
            ratio = load(numbers, RATIO, 0)
            for node in range(n_nodes):
                line = inverse[node] * load(residual, node, first) + ratio * load(direction, node, first)
                store(direction, node, first, line)
            _multiply(system, direction, first, intercepts, product)
            total = load(numbers, ZERO, 0)
            for node in range(n_nodes):
                total += load(direction, node, first) * load(product, node, first)
            store(numbers, CURVATURE, 0, total)
            for lane in range(n_lanes):
                curvature = numbers[CURVATURE, lane]
                numbers[RATIO, lane] = numbers[PREVIOUS, lane] / curvature if curvature > 0 else 0.0
            ratio = load(numbers, RATIO, 0)
            for node in range(n_nodes):
                store(x, node, first, load(x, node, first) + ratio * load(direction, node, first))
                store(residual, node, first, load(residual, node, first) - ratio * load(product, node, first))
    return residual


@kernel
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


@kernel
def _project(graph: Laplacian, inverse: Floats, mass: Floats, residual: Floats, first: int, numbers: Floats) -> None:
    """Remove the part of the residual that the zero-sum constraints absorb, and note its scaled squared norms."""
    sums, component = lines(graph.n_components, numbers.shape[1], residual.dtype), graph.component
    for node in range(len(residual)):
        store(sums, component[node], 0, load(sums, component[node], 0) + inverse[node] * load(residual, node, first))
    for row in range(len(sums)):
        store(sums, row, 0, 1 / mass[row] * load(sums, row, 0))
    size = load(numbers, ZERO, 0)
    for node in range(len(residual)):
        line = load(residual, node, first) - load(sums, component[node], 0)
        store(residual, node, first, line)
        size += inverse[node] * line * line
    store(numbers, SIZE, 0, size)
