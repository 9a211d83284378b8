"""Matrices with orthonormal columns, reached from any matrix through its polar factor."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..types import Floats, Ints


def polar(x: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Return the nearest orthonormal matrix, and a function that turns a gradient at it into one at ``x``."""
    squares, axes = np.linalg.eigh(x.T @ x)
    lengths = np.sqrt(squares)
    frame = x @ axes / lengths

    def pull_back(gradient: Floats) -> Floats:
        turned = gradient @ axes
        inner = frame.T @ turned
        return (
            frame @ ((inner - inner.T) / np.add.outer(lengths, lengths)) + (turned - frame @ inner) / lengths
        ) @ axes.T

    return frame @ axes.T, pull_back


def preconditioner(u: Floats, loadings: Floats, floor: float) -> Callable[[Floats], Floats]:
    """Return a symmetric map under which the misfit curves about equally in every direction from ``u``.

    Tilting a column costs its squared loadings; turning two into each other, their loadings' squared differences; and
    stretching, which leaves the polar factor alone, nothing. ``floor`` is added to each.
    """
    products = loadings.T @ loadings
    energy = np.diag(products)
    tilt, turn = (2 * energy + floor) ** -0.5, (np.add.outer(energy, energy) - 2 * products + floor) ** -0.5

    def apply(step: Floats) -> Floats:
        inner = u.T @ step
        return (step - u @ inner) * tilt + u @ ((inner - inner.T) * turn + (inner + inner.T) * floor**-0.5) / 2

    return apply


def aligned(u: Floats, target: Floats) -> tuple[Floats, Ints]:
    """Return ``u`` with the order and signs of its columns nearest to the target's, and that order."""
    overlap = target.T @ u
    order = linear_sum_assignment(np.abs(overlap), maximize=True)[1]
    return u[:, order] * np.where(np.diag(overlap[:, order]) < 0, -1, 1), order
