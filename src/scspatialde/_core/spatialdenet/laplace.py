"""One gene's posterior mode and its Gaussian approximation.

Each iteration takes a Newton step for the coefficients and psi together, through the Schur complement of the psi
block, and then a scoring step for log tau on the Laplace approximation of its marginal posterior.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compute import kernel
from ..types import Floats
from .field import roughness, solve
from .model import Derivatives, Gene, Model, evaluate

MAX_ITERATIONS = 100
MAX_HALVINGS = 20
START_TAU = 15.0
#: Largest change of a coefficient or of psi in one step.
MAX_STEP = 3.0
MAX_LOG_TAU_STEP = 1.5
#: Squared lengths, in posterior standard deviations, of the last steps.
NEWTON_TOLERANCE = 0.2
TAU_TOLERANCE = 0.05
#: The covariance is that of the point before the last step, so this step must be short in absolute terms too.
COEFFICIENT_TOLERANCE = 0.05
SOLVER_TOLERANCE = 0.03
#: Columns come in multiples of the vector registers' width.
LANES = 8


class Mode(NamedTuple):
    """The Gaussian approximation of the posterior."""

    coefficients: Floats
    #: Of the coefficients, with psi integrated out.
    covariance: Floats
    #: The variance that each coefficient would have, were everything else known.
    own_variance: Floats
    psi: Floats
    tau: float
    converged: bool


class _Step(NamedTuple):
    coefficients: Floats
    psi: Floats
    squared_length: float
    covariance: Floats
    own_variance: Floats
    #: Effective number of parameters in psi, and the sum of squares of the shares that make it up.
    freedom: float
    squared_freedom: float


@kernel
def find_mode(model: Model, gene: Gene, start: Floats, start_psi: Floats) -> Mode:
    """Fit one gene, from the coefficients ``start`` and the zero-sum field ``start_psi``."""
    n_nodes = len(model.trend)
    n_columns = -(-(len(start) + 1 + model.probes.shape[1]) // LANES) * LANES
    coefficients, psi, pull = start, start_psi, np.zeros(n_nodes)
    solved = np.zeros((n_nodes, n_columns))  # Carried over, since it changes little from step to step.
    tau, damping, last_change, converged = START_TAU, 1.0, 0.0, False
    rough = roughness(model.graph, psi, pull)
    value, derivatives = evaluate(model, gene, coefficients, psi, n_columns)

    for iteration in range(MAX_ITERATIONS):
        step = _newton_step(model, derivatives, tau, pull, solved)
        if not step.squared_length < np.inf:
            break
        scale = min(1.0, MAX_STEP / max(_largest(step.coefficients), _largest(step.psi)))
        before = value - 0.5 * tau * rough
        for _ in range(MAX_HALVINGS):
            new_coefficients, new_psi = _moved(coefficients, step.coefficients, scale), _moved(psi, step.psi, scale)
            rough = roughness(model.graph, new_psi, pull)
            value, derivatives = evaluate(model, gene, new_coefficients, new_psi, n_columns)
            if before - 1e-9 * abs(before) - 1e-6 <= value - 0.5 * tau * rough < np.inf:
                break
            scale /= 2
        else:
            break
        coefficients, psi = new_coefficients, new_psi

        change, squared_length = _tau_step(step, tau, rough, model.priors.field_rate)
        at_mode = step.squared_length < NEWTON_TOLERANCE and _largest(step.coefficients) < COEFFICIENT_TOLERANCE
        if at_mode and squared_length * damping < TAU_TOLERANCE:
            converged = True
            break
        if change * last_change < 0 and abs(change) > 0.5 * abs(last_change) and iteration > 3:
            damping /= 2  # It swings to and fro.
        tau *= math.exp(damping * change)
        last_change = change
    return Mode(coefficients, step.covariance, step.own_variance, psi, tau, converged)


@kernel
def _newton_step(model: Model, derivatives: Derivatives, tau: float, pull: Floats, solved: Floats) -> _Step:
    """Eliminate psi with one block solve, for the couplings, the gradient and the probes of the trace."""
    n, n_nodes, n_probes = len(derivatives.score), len(pull), model.probes.shape[1]
    rhs, information = derivatives.coupling, derivatives.field_information
    from_data = from_prior = 1e-12
    for node in range(n_nodes):
        rhs[node, n], solved[node, n] = derivatives.field_score[node] - tau * pull[node], 0.0
        for probe in range(n_probes):
            rhs[node, n + 1 + probe] = math.sqrt(information[node]) * model.probes[node, probe]
        from_data += information[node]
        from_prior += tau * model.graph.degree[node]
    # Where the data outweigh the prior, the Schur complement is a small difference of large terms.
    tolerance = np.full(rhs.shape[1], SOLVER_TOLERANCE * from_prior / (from_prior + from_data))
    work = solve(model.graph, tau, information, rhs, solved, tolerance)

    # Adding the residual makes the error of rhs' inverse(H) rhs second order, and keeps the complement positive.
    for node in range(n_nodes):
        for column in range(rhs.shape[1]):
            work[node, column] += rhs[node, column]
    explained = np.dot(solved.T, work)
    for row in range(len(explained)):
        for column in range(row):
            explained[row, column] = explained[column, row] = (explained[row, column] + explained[column, row]) / 2
    for node in range(n_nodes):
        for column in range(rhs.shape[1]):
            work[node, column] = information[node] * solved[node, column]
    by_data = np.dot(solved.T, work)

    schur, score, own_variance = np.empty((n, n)), np.empty(n), np.empty(n)
    for row in range(n):
        own_variance[row] = 1 / derivatives.information[row, row]
        score[row] = derivatives.score[row] - explained[row, n]
        for column in range(n):
            schur[row, column] = derivatives.information[row, column] - explained[row, column]
    covariance = _invert(schur)

    change, psi_change = np.zeros(n), np.empty(n_nodes)
    squared_length, absorbed = explained[n, n], 0.0
    for row in range(n):
        for column in range(n):
            change[row] += covariance[row, column] * score[column]
            absorbed += covariance[row, column] * (explained[row, column] - by_data[row, column])
        squared_length += change[row] * score[row]
    for node in range(n_nodes):
        value = solved[node, n]
        for column in range(n):
            value -= solved[node, column] * change[column]
        psi_change[node] = value
    freedom = squared_freedom = -absorbed
    for column in range(n + 1, n + 1 + n_probes):
        freedom += explained[column, column]
        squared_freedom += by_data[column, column]
    freedom = max(freedom, 0.0)
    squared_freedom = min(max(squared_freedom, freedom**2 / n_nodes), freedom)
    return _Step(change, psi_change, squared_length, covariance, own_variance, freedom, squared_freedom)


@kernel
def _tau_step(step: _Step, tau: float, rough: float, field_rate: float) -> tuple[float, float]:
    """Return the change of log tau, and its squared length.

    This is the Fellner-Schall ratio, raised to the power that makes it a scoring step. The plain ratio crawls for genes
    with little field.
    """
    prior = field_rate / math.sqrt(tau)
    information = 0.5 * step.squared_freedom + 0.25 * prior
    change = math.log((step.freedom + prior) / (1 + tau * rough)) * (step.freedom + prior) / (2 * information)
    return min(max(change, -MAX_LOG_TAU_STEP), MAX_LOG_TAU_STEP), change**2 * information


@kernel
def _invert(matrix: Floats) -> Floats:
    """Invert in place by Gauss-Jordan elimination, with the last pivot held positive.

    Only the log size, which comes last, can make the matrix indefinite; that happens far from the mode.
    """
    n = len(matrix)
    row_copy = np.empty(n)
    for pivot in range(n):
        value = matrix[pivot, pivot]
        if pivot == n - 1:
            value = max(abs(value), 0.05)
        matrix[pivot, pivot] = 1.0
        for column in range(n):
            row_copy[column] = matrix[pivot, column] / value
        for row in range(n):
            factor, matrix[row, pivot] = matrix[row, pivot], 0.0
            for column in range(n):
                matrix[row, column] -= factor * row_copy[column]
        for column in range(n):
            matrix[pivot, column] = row_copy[column]
    return matrix


@kernel
def _largest(values: Floats) -> float:
    largest = 1e-300
    for value in values:
        largest = max(largest, abs(value))
    return largest


@kernel
def _moved(start: Floats, direction: Floats, scale: float) -> Floats:
    moved = start.copy()
    for index in range(len(moved)):
        moved[index] += scale * direction[index]
    return moved
