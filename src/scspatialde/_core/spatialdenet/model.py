"""The model that all genes share, and one gene's log posterior with its derivatives.

For a cell of sample s in node n, with log depth x, covariates c and field f = trend[n] @ theta + psi[n]::

    logit P(y > 0) = a[s] + c @ alpha + slope * x + f
    log mean       = b[s] + c @ beta + x + f          (zero-truncated negative binomial)

For intensities the second line is the mean of a normal log y, whose precision takes the place of the size, and f has a
fixed loading in each part. The coefficients are laid out as ``a, b, theta, alpha, beta, slope, log size``.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compute import kernel
from ..types import Floats
from .field import Laplacian
from .knots import N_KNOTS, Patches
from .likelihood import activation_part, count_part, gamma_terms, intensity_part, intensity_terms

SLOPE, LOG_SIZE = -2, -1


class Priors(NamedTuple):
    """Priors on everything but the field."""

    #: Gaussian precision of the coefficients; its row for log size is zero.
    precision: Floats
    #: Whether the intercepts are centred on the gene's pooled values and the slope on 1, rather than all on 0.
    centred: bool
    #: Rate of the exponential prior on the negative binomial's size.
    size_rate: float
    #: Rate of the exponential (penalised-complexity) prior on ``tau ** -0.5``.
    field_rate: float


class Model(NamedTuple):
    """Everything but the gene."""

    patches: Patches
    n_samples: int
    graph: Laplacian
    #: Nodes by features; may have no columns.
    trend: Floats
    #: 1 if depth enters the activation part, else 0.
    depth_in_activation: float
    priors: Priors
    #: Nodes by probes, with ``probes @ probes.T`` the identity or an unbiased estimate of it.
    probes: Floats
    lognormal: bool


class Gene(NamedTuple):
    """One gene's part of :class:`GeneSums`, and the mean of its coefficients' prior."""

    detected: Floats
    response: Floats
    histogram: Floats
    prior_mean: Floats
    #: Of the field, in the two parts.
    loadings: Floats


class Derivatives(NamedTuple):
    """Of the log posterior less the field's prior, by the coefficients and by psi."""

    score: Floats
    information: Floats
    field_score: Floats
    #: The diagonal; the other entries are zero.
    field_information: Floats
    #: Nodes by coefficients, in the leading columns.
    coupling: Floats


@kernel
def total_field(model: Model, coefficients: Floats, psi: Floats) -> Floats:
    """Trend plus psi."""
    field = psi.copy()
    for node in range(len(field)):
        for feature in range(model.trend.shape[1]):
            field[node] += model.trend[node, feature] * coefficients[2 * model.n_samples + feature]
    return field


@kernel
def covariate_effects(model: Model, coefficients: Floats) -> Floats:
    """Return what the covariates add to each patch, in each of the two parts."""
    covariates, first = model.patches.covariates, 2 * model.n_samples + model.trend.shape[1]
    effects = np.zeros((len(covariates), 2))
    for patch in range(len(covariates)):
        for part in range(2):
            for column in range(covariates.shape[1]):
                effects[patch, part] += (
                    covariates[patch, column] * coefficients[first + part * covariates.shape[1] + column]
                )
    return effects


@kernel
def evaluate(model: Model, gene: Gene, coefficients: Floats, psi: Floats, n_columns: int) -> tuple[float, Derivatives]:
    """Log posterior less the field's prior, and its derivatives, with ``n_columns`` columns of ``coupling``."""
    n, n_nodes, patches = len(coefficients), len(psi), model.patches
    out = Derivatives(
        np.zeros(n), np.zeros((n, n)), np.zeros(n_nodes), np.zeros(n_nodes), np.zeros((n_nodes, n_columns))
    )
    score, information, coupling = out.score, out.information, out.coupling
    field, offsets = total_field(model, coefficients, psi), covariate_effects(model, coefficients)
    (a_loading, b_loading), n_covariates = gene.loadings, patches.covariates.shape[1]
    alpha = 2 * model.n_samples + model.trend.shape[1]
    slope, log_size = n + SLOPE, n + LOG_SIZE
    size = math.exp(coefficients[log_size])

    value, size_score, size_information = (
        intensity_terms(gene.histogram, size) if model.lognormal else gamma_terms(gene.histogram, size)
    )
    for patch in range(len(patches.node)):
        node, a = patches.node[patch], patches.sample[patch]
        b = model.n_samples + a
        logit = coefficients[a] + a_loading * field[node] + offsets[patch, 0]
        log_mean = coefficients[b] + b_loading * field[node] + offsets[patch, 1]
        a_score = a_information = a_slope = b_score = b_information = b_size = 0.0
        for knot in range(N_KNOTS):
            log_depth, detected = patches.log_depth[patch, knot], gene.detected[patch, knot]
            x = model.depth_in_activation * log_depth
            term, first, second = activation_part(logit + coefficients[slope] * x, patches.cells[patch, knot], detected)
            value += term
            a_score += first
            a_information += second
            a_slope += second * x
            score[slope] += first * x
            information[slope, slope] += second * x * x
            response = gene.response[patch, knot]
            if detected != 0 or response != 0:
                if model.lognormal:
                    terms = intensity_part(log_mean + log_depth, size, detected, response)
                else:
                    terms = count_part(log_mean + log_depth - coefficients[log_size], size, detected, response)
                value += terms[0]
                b_score += terms[1]
                size_score += terms[2]
                b_information += terms[3]
                b_size += terms[4]
                size_information += terms[5]
        # The truncated likelihood is not concave everywhere, and Newton's steps need a matrix that is.
        b_information = max(b_information, 0.0)

        score[a] += a_score
        score[b] += b_score
        information[a, a] += a_information
        information[b, b] += b_information
        information[slope, a] += a_slope
        information[log_size, b] += b_size
        out.field_score[node] += a_loading * a_score + b_loading * b_score
        out.field_information[node] += a_loading**2 * a_information + b_loading**2 * b_information
        coupling[node, a] += a_loading * a_information
        coupling[node, b] += b_loading * b_information
        coupling[node, slope] += a_loading * a_slope
        coupling[node, log_size] += b_loading * b_size

        beta = alpha + n_covariates
        for row in range(n_covariates):
            x = patches.covariates[patch, row]
            score[alpha + row] += a_score * x
            score[beta + row] += b_score * x
            information[alpha + row, a] += a_information * x
            information[beta + row, b] += b_information * x
            information[slope, alpha + row] += a_slope * x
            information[log_size, beta + row] += b_size * x
            coupling[node, alpha + row] += a_loading * a_information * x
            coupling[node, beta + row] += b_loading * b_information * x
            for column in range(row + 1):
                information[alpha + row, alpha + column] += a_information * x * patches.covariates[patch, column]
                information[beta + row, beta + column] += b_information * x * patches.covariates[patch, column]

    value += coefficients[log_size] - model.priors.size_rate * size
    score[log_size] = size_score + 1 - model.priors.size_rate * size
    information[log_size, log_size] = size_information + model.priors.size_rate * size
    for row in range(n):
        for column in range(row):
            information[column, row] = information[row, column]
    _add_trend(model, out)
    return value + _add_gaussian_prior(model.priors.precision, gene.prior_mean, coefficients, out), out


@kernel
def _add_trend(model: Model, out: Derivatives) -> None:
    """Fill in the derivatives by theta, which acts only through the field, by the chain rule."""
    first, n_features, n = 2 * model.n_samples, model.trend.shape[1], len(out.score)
    for node in range(len(model.trend)):
        for feature in range(n_features):
            out.score[first + feature] += model.trend[node, feature] * out.field_score[node]
            out.coupling[node, first + feature] = model.trend[node, feature] * out.field_information[node]
    if n_features > 0:
        block = np.dot(model.trend.T, out.coupling)
        for feature in range(n_features):
            for column in range(n):
                out.information[first + feature, column] = block[feature, column]
                out.information[column, first + feature] = block[feature, column]


@kernel
def _add_gaussian_prior(precision: Floats, mean: Floats, coefficients: Floats, out: Derivatives) -> float:
    value = 0.0
    for row in range(len(mean)):
        pull = 0.0
        for column in range(len(mean)):
            pull += precision[row, column] * (coefficients[column] - mean[column])
            out.information[row, column] += precision[row, column]
        out.score[row] -= pull
        value -= 0.5 * pull * (coefficients[row] - mean[row])
    return value
