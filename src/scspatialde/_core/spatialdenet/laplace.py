"""One gene's posterior mode and its Gaussian approximation.

Each iteration takes a Newton step for the coefficients and psi together, and then a scoring step for log tau on
the Laplace approximation of its marginal posterior. The intercepts and then psi are eliminated, which leaves the few
shared coefficients, so an iteration takes time linear in the samples. Only the covariance, at the end, does not.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compute import in_place, inlined, subkernel
from ..types import Floats
from .field import System, roughness, solve, subtract_intercepts, to_intercepts
from .lanes import LANES, LINE_BYTES, add_products, lines, load, store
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
#: Squared relative residuals, in the Newton steps and for the covariance.
SOLVER_TOLERANCE = 0.003
COVARIANCE_TOLERANCE = 3e-4
#: The covariance is solved for in single precision, unless a node's data outweigh its prior by more than this.
MAX_SINGLE_WEIGHT = 1e4


class Mode(NamedTuple):
    """The Gaussian approximation of the posterior."""

    coefficients: Floats
    #: Of the coefficients, with psi integrated out.
    covariance: Floats
    #: The variance that each intercept would have, were everything else known.
    own_variance: Floats
    psi: Floats
    tau: float
    converged: bool


class _Step(NamedTuple):
    coefficients: Floats
    psi: Floats
    squared_length: float
    system: System
    #: Of the shared coefficients.
    covariance: Floats
    #: How far each intercept falls as a shared coefficient rises, and the residuals of the solve that this rests on.
    response: Floats
    residual: Floats
    #: Effective number of parameters in psi, and the sum of squares of the shares that make it up.
    freedom: float
    squared_freedom: float


@inlined
def find_mode(model: Model, gene: Gene, start: Floats, start_psi: Floats) -> Mode:
    """Fit one gene, from the coefficients ``start`` and the zero-sum field ``start_psi``."""
    n_nodes = len(model.trend)
    n_columns = -(-(len(start) - 2 * model.n_samples + 1 + model.probes.shape[1]) // LANES) * LANES
    coefficients, psi, pull = start, start_psi, np.zeros(n_nodes)
    solved = lines(n_nodes, n_columns, start.dtype)  # Carried over, since it changes little from step to step.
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
    return Mode(coefficients, _covariance(step), step.system.own_variance, psi, tau, converged)


@subkernel
def _newton_step(model: Model, derivatives: Derivatives, tau: float, pull: Floats, solved: Floats) -> _Step:
    """Eliminate the intercepts and psi with one solve, for the shared coefficients, the gradient and the probes."""
    system, rhs, response = _without_intercepts(model, derivatives, tau, pull)
    (n_nodes, n_columns), n_own, information = rhs.shape, len(response), system.information
    n = len(derivatives.score) - n_own
    explained, by_data = lines(n + 1, n_columns, rhs.dtype), lines(n, n_columns, rhs.dtype)
    add_products(response, n + 1, derivatives.information, n + 1, explained)

    from_data = from_prior = 1e-12
    for node in range(n_nodes):
        solved[node, n] = 0.0
        from_data += information[node]
        from_prior += tau * model.graph.degree[node]
    # Where the data outweigh the prior, the Schur complement is a small difference of large terms.
    residual = solve(system, rhs, solved, SOLVER_TOLERANCE * from_prior / (from_prior + from_data))

    # What the data alone say of the solutions, and what the intercepts take of that.
    weighted, taken = lines(n_nodes, n_columns, rhs.dtype), lines(n_own, n_columns, rhs.dtype)
    for first in range(0, n_columns, LANES):
        for node in range(n_nodes):
            store(weighted, node, first, information[node] * load(solved, node, first))
            # Adding the residual makes the error of solved' rhs second order, and keeps the complement positive.
            store(rhs, node, first, load(rhs, node, first) + load(residual, node, first))
        to_intercepts(system, solved, first, taken)
        subtract_intercepts(system, taken, first, weighted)
        for row in range(n_own):
            store(response, row, first, load(response, row, first) - load(taken, row, first))
    by_field = lines(n + 1, n_columns, rhs.dtype)
    add_products(solved, n + 1, rhs, n + 1, by_field)
    add_products(solved, n, weighted, n, by_data)
    for row in range(n + 1):
        for column in range(n + 1):
            explained[row, column] += (by_field[row, column] + by_field[column, row]) / 2

    schur, score = np.zeros((n, n)), np.zeros(n)
    for row in range(n):
        score[row] = derivatives.score[n_own + row] - explained[row, n]
        for column in range(n):
            schur[row, column] = derivatives.information[n_own + row, column] - explained[row, column]
    covariance = _invert(schur)

    change, psi_change = np.zeros(n_own + n), np.zeros(n_nodes)
    shared, squared_length, absorbed = change[n_own:], explained[n, n], 0.0
    for row in range(n):
        for column in range(n):
            shared[row] += covariance[row, column] * score[column]
            absorbed += covariance[row, column] * (by_field[row, column] - by_data[row, column])
        squared_length += shared[row] * score[row]
    _substitute(solved, shared, psi_change)
    _substitute(response, shared, change)

    # The probes give the trace of inverse(system) times the data's part of it. The residual removes most of its error.
    freedom = squared_freedom = -absorbed
    for node in range(n_nodes):
        for column in range(n + 1, n_columns):
            freedom += solved[node, column] * (derivatives.coupling[node, column] + residual[node, column])
            squared_freedom += solved[node, column] * weighted[node, column]
    freedom = max(freedom, 0.0)
    squared_freedom = min(max(squared_freedom, freedom**2 / n_nodes), freedom)
    return _Step(change, psi_change, squared_length, system, covariance, response, residual, freedom, squared_freedom)


@subkernel
def _without_intercepts(
    model: Model, derivatives: Derivatives, tau: float, pull: Floats
) -> tuple[System, Floats, Floats]:
    """Return the system for psi, its right-hand sides, and the intercepts' solutions at a fixed psi.

    The gradient and the probes are first written to the spare columns of the ``derivatives``.
    """
    coupling, border, information = derivatives.coupling, derivatives.information, derivatives.field_information
    (n_nodes, n_columns), n_own = coupling.shape, len(derivatives.own_information)
    n, own_variance = len(border) - n_own, np.zeros(n_own)
    for row in range(n_own):
        own_variance[row], border[row, n] = 1 / derivatives.own_information[row], derivatives.score[row]
    system = System(model.graph, tau, information, model.pairs, derivatives.own_coupling, own_variance)

    # A probe stands for a field, and its right-hand sides are the information times that field.
    fields = lines(n_nodes, n_columns, coupling.dtype)
    for node in range(n_nodes):
        coupling[node, n] = derivatives.field_score[node] - tau * pull[node]
        root = math.sqrt(information[node] + 1e-100)
        for probe in range(model.probes.shape[1]):
            coupling[node, n + 1 + probe] = model.probes[node, probe] * root
            fields[node, n + 1 + probe] = model.probes[node, probe] / root
    rhs, response = lines(n_nodes, n_columns, coupling.dtype), lines(n_own, n_columns, coupling.dtype)
    for first in range(0, n_columns, LANES):
        for node in range(n_nodes):
            store(rhs, node, first, load(coupling, node, first))
        to_intercepts(system, fields, first, response)
        for row in range(n_own):
            store(response, row, first, load(response, row, first) + own_variance[row] * load(border, row, first))
        subtract_intercepts(system, response, first, rhs)
    return system, rhs, response


@in_place
def _substitute(solved: Floats, shared: Floats, change: Floats) -> None:
    """Write the change of what was eliminated, given that of the shared coefficients."""
    for row in range(len(solved)):
        value = solved[row, len(shared)]
        for column in range(len(shared)):
            value -= solved[row, column] * shared[column]
        change[row] = value


@inlined
def _covariance(step: _Step) -> Floats:
    """Return the coefficients' covariance.

    An intercept's is a sum of what it has of its own, from psi, and from the shared coefficients. As nothing cancels,
    the solver's errors stay small beside it.
    """
    system, n_own, n = step.system, len(step.response), len(step.covariance)
    covariance, response = np.zeros((n_own + n, n_own + n)), np.zeros((n, n_own))
    single = True
    for node in range(len(step.psi)):
        single &= system.information[node] < MAX_SINGLE_WEIGHT * system.tau * system.graph.degree[node]
    if single:
        _solve_for_intercepts(system, step.residual, np.dtype(np.float32), covariance, response)
    else:
        _solve_for_intercepts(system, step.residual, covariance.dtype, covariance, response)
    for own in range(n_own):
        covariance[own, own] += system.own_variance[own]
        for row in range(n):
            response[row, own] += step.response[own, row]

    for row in range(n):
        with_shared = covariance[n_own + row]
        for column in range(n):
            with_shared[n_own + column] = step.covariance[row, column]
            for own in range(n_own):
                with_shared[own] -= step.covariance[row, column] * response[column, own]
    for own in range(n_own):
        for row in range(n):
            factor = covariance[own, n_own + row] = covariance[n_own + row, own]
            for other in range(n_own):
                covariance[own, other] -= factor * response[row, other]
        for other in range(own):
            covariance[own, other] = covariance[other, own] = (covariance[own, other] + covariance[other, own]) / 2
    return covariance


@subkernel
def _solve_for_intercepts(system: System, residual: Floats, dtype: Any, covariance: Floats, response: Floats) -> None:
    """Write the ``covariance`` that psi gives the intercepts, and correct their ``response`` for the ``residual``."""
    n_lanes, n_nodes, n_own = LINE_BYTES // lines(0, 0, dtype).itemsize, len(residual), len(system.own_variance)
    for first in range(0, n_own, n_lanes):
        intercepts, error = lines(n_own, n_lanes, dtype), lines(len(response), n_lanes, dtype)
        rhs, solved = lines(n_nodes, n_lanes, dtype), lines(n_nodes, n_lanes, dtype)
        n_used = min(n_lanes, n_own - first)
        for lane in range(n_used):
            intercepts[first + lane, lane] = -system.own_variance[first + lane]
        subtract_intercepts(system, intercepts, 0, rhs)
        solve(system, rhs, solved, COVARIANCE_TOLERANCE)
        to_intercepts(system, solved, 0, intercepts)
        add_products(residual, len(response), solved, n_lanes, error)
        for lane in range(n_used):
            for row in range(n_own):
                covariance[first + lane, row] = intercepts[row, lane]
            for row in range(len(response)):
                response[row, first + lane] = -error[row, lane]


@in_place
def _tau_step(step: _Step, tau: float, rough: float, field_rate: float) -> tuple[float, float]:
    """Return the change of log tau, and its squared length.

    This is the Fellner-Schall ratio, raised to the power that makes it a scoring step. The plain ratio crawls for genes
    with little field.
    """
    prior = field_rate / math.sqrt(tau)
    information = 0.5 * step.squared_freedom + 0.25 * prior
    change = math.log((step.freedom + prior) / (1 + tau * rough)) * (step.freedom + prior) / (2 * information)
    return min(max(change, -MAX_LOG_TAU_STEP), MAX_LOG_TAU_STEP), change**2 * information


@subkernel
def _invert(matrix: Floats) -> Floats:
    """Invert in place by Gauss-Jordan elimination, with the last pivot held positive.

    Only the log size, which comes last, can make the matrix indefinite; that happens far from the mode.
    """
    n = len(matrix)
    row_copy = np.zeros(n)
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


@in_place
def _largest(values: Floats) -> float:
    largest = 1e-300
    for value in values:
        largest = max(largest, abs(value))
    return largest


@subkernel
def _moved(start: Floats, direction: Floats, scale: float) -> Floats:
    moved = np.zeros(len(start))
    for index in range(len(moved)):
        moved[index] = start[index] + scale * direction[index]
    return moved
