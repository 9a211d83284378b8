"""The Markov random field's precision matrix, and linear solves with it.

A nearest-neighbour graph in several dimensions fills in under Cholesky, so systems are solved by conjugate gradients.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ..compute import kernel
from ..types import Floats, Ints

MAX_ITERATIONS = 200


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
def solve(graph: Laplacian, tau: float, information: Floats, rhs: Floats, x: Floats, tolerance: Floats) -> Floats:
    """Improve ``x`` towards the zero-sum solution of ``(diag(information) + tau * Q) @ x = rhs``; return the residual.

    The columns are separate problems that advance together, which lets the inner loops vectorise. Each must reach its
    ``tolerance``, a squared residual relative to its right-hand side.
    """
    n_nodes, n_columns = rhs.shape
    diagonal, inverse = np.empty(n_nodes), np.empty(n_nodes)
    residual, direction, product = np.empty(rhs.shape), np.zeros(rhs.shape), np.empty(rhs.shape)
    target, previous, ratio = np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns)
    for node in range(n_nodes):
        diagonal[node] = information[node] + tau * graph.degree[node]
        inverse[node] = 1 / (diagonal[node] + 1e-12)

    _multiply(graph, tau, diagonal, x, product)
    for node in range(n_nodes):
        for column in range(n_columns):
            residual[node, column] = rhs[node, column] - product[node, column]
            target[column] += tolerance[column] * inverse[node] * rhs[node, column] ** 2

    for iteration in range(MAX_ITERATIONS):
        size = _project(graph, inverse, residual)
        done = iteration > 0
        for column in range(n_columns):
            done &= size[column] <= target[column] + 1e-20
            ratio[column] = size[column] / previous[column] if previous[column] > 1e-30 else 0.0
            previous[column] = size[column]
        if done:
            break
        for node in range(n_nodes):
            scale = inverse[node]
            for column in range(n_columns):
                direction[node, column] = scale * residual[node, column] + ratio[column] * direction[node, column]
        curvature = _multiply(graph, tau, diagonal, direction, product)
        for column in range(n_columns):
            ratio[column] = size[column] / curvature[column] if size[column] > 1e-30 else 0.0
        for node in range(n_nodes):
            for column in range(n_columns):
                x[node, column] += ratio[column] * direction[node, column]
                residual[node, column] -= ratio[column] * product[node, column]
    return residual


@kernel
def _multiply(graph: Laplacian, tau: float, diagonal: Floats, x: Floats, product: Floats) -> Floats:
    """Write the system's matrix times ``x`` to ``product``, and return each column's ``x @ product``."""
    n_nodes, n_columns = x.shape
    quadratic = np.zeros(n_columns)
    indptr, indices, weights = graph.indptr, graph.indices, graph.weights
    for node in range(n_nodes):
        own = diagonal[node]
        for column in range(n_columns):
            product[node, column] = own * x[node, column]
        for edge in range(indptr[node], indptr[node + 1], 4):
            i, j, k, m = indices[edge], indices[edge + 1], indices[edge + 2], indices[edge + 3]
            wi, wj, wk, wm = weights[edge], weights[edge + 1], weights[edge + 2], weights[edge + 3]
            for column in range(n_columns):
                linked = wi * x[i, column] + wj * x[j, column] + wk * x[k, column] + wm * x[m, column]
                product[node, column] -= tau * linked
        for column in range(n_columns):
            quadratic[column] += x[node, column] * product[node, column]
    return quadratic


@kernel
def _project(graph: Laplacian, inverse: Floats, residual: Floats) -> Floats:
    """Remove the part of the residual that the zero-sum constraints absorb; return its scaled squared norms."""
    n_nodes, n_columns = residual.shape
    sums, mass = np.zeros((graph.n_components, n_columns)), np.zeros(graph.n_components)
    for node in range(n_nodes):
        component, scale = graph.component[node], inverse[node]
        mass[component] += scale
        for column in range(n_columns):
            sums[component, column] += scale * residual[node, column]
    size = np.zeros(n_columns)
    for node in range(n_nodes):
        component, scale = graph.component[node], inverse[node]
        share = 1 / mass[component]
        for column in range(n_columns):
            value = residual[node, column] - share * sums[component, column]
            residual[node, column] = value
            size[column] += scale * value**2
    return size
