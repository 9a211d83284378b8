"""Exact draws of the subnetworks, whose density given the rest is ``exp(sum_l u_l' A_l u_l)``."""

from itertools import combinations

import numpy as np

from ..compute import kernel
from ..types import Floats
from .networks import Sums

#: Proposals made at once. About one in the square root of the dimension is accepted.
BATCH = 12


def draw_exactly(u: Floats, sums: Sums, rng: np.random.Generator) -> Floats:
    """Draw each column given the others, and then the angle within each pair, which the first step cannot change."""
    u, matrices = u.copy(), sums.dense()
    q = u.shape[1]
    for column, matrix in enumerate(matrices):
        u[:, column] = 0
        projector = np.eye(len(u)) - u @ u.T
        # The other columns are given the lowest eigenvalues, and so can be dropped.
        values, vectors = np.linalg.eigh(projector @ matrix @ projector - (2 * np.linalg.norm(matrix) + 1) * u @ u.T)
        u[:, column] = vectors[:, q - 1 :] @ bingham(values[q - 1 :], rng)
    for first, second in combinations(range(q), 2):
        pair = u[:, [first, second]]
        (along, mixed), (_, across) = pair.T @ (matrices[first] - matrices[second]) @ pair
        angle = rng.vonmises(np.arctan2(mixed, (along - across) / 2), np.hypot(mixed, (along - across) / 2)) / 2
        u[:, [first, second]] = pair @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return u


def bingham(values: Floats, rng: np.random.Generator) -> Floats:
    """Draw a unit vector of density ``exp(values @ x**2)``, by rejection as in Kent, Ganeiber and Mardia (2018)."""
    while True:
        normals = rng.standard_normal((BATCH, len(values)))
        if (accepted := _first_accepted(values.max() - values, normals, rng.standard_exponential(BATCH))) >= 0:
            return normals[accepted]


@kernel
def _first_accepted(gaps: Floats, normals: Floats, exponentials: Floats) -> int:
    """Turn rows of ``normals`` into proposals, until one is accepted. Return its number, or -1."""
    p, b = len(gaps), 1.0
    for _ in range(20):  # Any b is valid. The best has sum(1 / (b + 2 * gaps)) = 1.
        total, slope = 0.0, 0.0
        for gap in gaps:
            total += 1 / (b + 2 * gap)
            slope += 1 / (b + 2 * gap) ** 2
        b += (total - 1) * total / slope
        if total < 1.01:
            break
    for number, x in enumerate(normals):
        squares, length = 0.0, 0.0
        for j in range(p):
            squares += x[j] ** 2
            x[j] /= np.sqrt(b + 2 * gaps[j])
            length += x[j] ** 2
        for j in range(p):
            x[j] /= np.sqrt(length)
        ratio = squares / length / p
        if exponentials[number] > p / 2 * (ratio - 1 - np.log(ratio)):
            return number
    return -1
