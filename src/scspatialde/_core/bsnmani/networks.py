"""The networks, packed, and the few passes over them that everything else is built from.

Subject i's network is ``U diag(loadings[i]) U'`` plus noise. U is genes by subnetworks, with orthonormal columns.
"""

from typing import NamedTuple

import numpy as np

from ..compute import kernel
from ..types import Floats


class Networks(NamedTuple):
    """One row a subject."""

    #: The upper triangle, row by row.
    edges: Floats
    #: None if it is treated as missing.
    diagonal: Floats | None

    @property
    def n_genes(self) -> int:
        """The networks' width."""
        return round((1 + np.sqrt(1 + 8 * self.edges.shape[1])) / 2)

    @property
    def n_values(self) -> int:
        """The number of distinct observed entries in all networks."""
        return self.edges.size + (0 if self.diagonal is None else self.diagonal.size)

    def squares(self) -> float:
        """Return the sum of all observed squared entries, in both triangles."""
        return float(2 * np.vdot(self.edges, self.edges) + (0 if self.diagonal is None else (self.diagonal**2).sum()))


class Sums(NamedTuple):
    """For each subnetwork, the sum of the networks weighted by their loadings on it. One row a subnetwork."""

    edges: Floats
    diagonal: Floats

    def times(self, u: Floats) -> Floats:
        """Multiply each column of ``u`` by its own matrix."""
        return _multiply(self.edges, np.ascontiguousarray(u.T)).T + self.diagonal.T * u

    def dense(self) -> Floats:
        """Return the matrices."""
        return np.array([unpack(*each) for each in zip(self.edges, self.diagonal, strict=True)])


def pack(matrices: np.ndarray) -> Floats:
    """Return the upper triangles."""
    upper = np.triu(np.ones(matrices.shape[1:], dtype=bool), 1)
    edges = np.empty((len(matrices), int(upper.sum())))
    for matrix, row in zip(matrices, edges, strict=True):
        row[:] = matrix[upper]
    return edges


@kernel
def unpack(edges: Floats, diagonal: Floats) -> Floats:
    """Return one symmetric matrix."""
    matrix, place = np.empty((len(diagonal), len(diagonal))), 0
    for row in range(len(diagonal)):
        matrix[row, row] = diagonal[row]
        for column in range(row + 1, len(diagonal)):
            matrix[row, column] = matrix[column, row] = edges[place]
            place += 1
    return matrix


def project(networks: Networks, u: Floats) -> tuple[Floats, Floats]:
    """Return the networks' inner products with the subnetworks, and the subnetworks' with each other.

    Both are over the observed entries, so the second is the identity only if the diagonal is observed.
    """
    products, squares = 2 * (_outer(np.ascontiguousarray(u.T)) @ networks.edges.T).T, u**2
    if networks.diagonal is None:
        return products, np.eye(u.shape[1]) - squares.T @ squares
    return products + networks.diagonal @ squares, np.eye(u.shape[1])


def best_loadings(networks: Networks, u: Floats, ridge: float) -> Floats:
    """Return the loadings' mean given the networks alone. ``ridge`` is the noise variance over the loadings'."""
    products, gram = project(networks, u)
    return products @ np.linalg.inv(gram + ridge * np.eye(len(gram)))


def weighted_sums(networks: Networks, u: Floats, loadings: Floats, weights: Floats | float = 1.0) -> Sums:
    """Sum the networks, with a missing diagonal at its fitted value. ``weights`` has a value a subject."""
    weighted = loadings.T * weights
    diagonal = weighted @ loadings @ (u**2).T if networks.diagonal is None else weighted @ networks.diagonal
    return Sums(weighted @ networks.edges, diagonal)


@kernel
def _outer(rows: Floats) -> Floats:
    n = rows.shape[1]
    packed = np.empty((len(rows), n * (n - 1) // 2))
    for number, vector in enumerate(rows):
        start = 0
        for row in range(n - 1):
            part, rest = packed[number, start : start + n - 1 - row], vector[row + 1 :]
            for column in range(len(rest)):
                part[column] = vector[row] * rest[column]
            start += len(rest)
    return packed


@kernel
def _multiply(packed: Floats, rows: Floats) -> Floats:
    n, product = rows.shape[1], np.zeros_like(rows)
    for number, vector in enumerate(rows):
        start = 0
        for row in range(n - 1):
            part, rest, out = packed[number, start : start + n - 1 - row], vector[row + 1 :], product[number, row + 1 :]
            total, own = 0.0, vector[row]
            for column in range(len(rest)):
                total += part[column] * rest[column]
                out[column] += part[column] * own
            product[number, row] += total
            start += len(rest)
    return product
