"""The model that all genes share, and one gene's log posterior with its derivatives.

For a cell of sample s in node n, with log depth x, covariates c and field f = trend[n] @ theta + psi[n]::

    logit P(y > 0) = a[s] + c @ alpha + slope * x + f
    log mean       = b[s] + c @ beta + x + f          (zero-truncated negative binomial)

For intensities the second line is the mean of a normal log y, whose precision takes the place of the size, and f has a
fixed loading in each part. The coefficients are laid out as ``a, b, theta, alpha, beta, slope, log size``.
Those after the intercepts ``a`` and ``b`` are the shared ones.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compute import in_place, subkernel
from ..types import Floats
from .field import Laplacian, Pairs
from .knots import N_KNOTS, Patches
from .lanes import add_products, lines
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
    pairs: Pairs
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
    #: Coefficients by the shared ones, in the leading columns.
    information: Floats
    #: Of the intercepts. It is diagonal.
    own_information: Floats
    field_score: Floats
    #: The diagonal; the other entries are zero.
    field_information: Floats
    #: Nodes by shared coefficients, in the leading columns.
    coupling: Floats
    #: Of a node with a sample's two intercepts, for each of the model's pairs.
    own_coupling: Floats


@subkernel
def total_field(model: Model, coefficients: Floats, psi: Floats) -> Floats:
    """Trend plus psi."""
    field = np.zeros(len(psi))
    for node in range(len(field)):
        field[node] = psi[node]
        for feature in range(model.trend.shape[1]):
            field[node] += model.trend[node, feature] * coefficients[2 * model.n_samples + feature]
    return field


@subkernel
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


@subkernel
def evaluate(model: Model, gene: Gene, coefficients: Floats, psi: Floats, n_columns: int) -> tuple[float, Derivatives]:
    """Log posterior less the field's prior, and its derivatives, with ``n_columns`` columns of ``coupling``."""
    n, n_own, n_nodes, patches = len(coefficients), 2 * model.n_samples, len(psi), model.patches
    out = Derivatives(
        np.zeros(n),
        lines(n, n_columns, psi.dtype),
        np.zeros(n_own),
        np.zeros(n_nodes),
        np.zeros(n_nodes),
        lines(n_nodes, n_columns, psi.dtype),
        np.zeros((len(model.pairs.node), 2)),
    )
    # The shared coefficients are counted from their first.
    score, information, border, coupling = out.score[n_own:], out.information[n_own:], out.information, out.coupling
    field, offsets = total_field(model, coefficients, psi), covariate_effects(model, coefficients)
    (a_loading, b_loading), n_covariates = gene.loadings, patches.covariates.shape[1]
    alpha, slope, log_size = model.trend.shape[1], len(score) + SLOPE, len(score) + LOG_SIZE
    size = math.exp(coefficients[LOG_SIZE])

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
            term, first, second = activation_part(logit + coefficients[SLOPE] * x, patches.cells[patch, knot], detected)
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
                    terms = count_part(log_mean + log_depth - coefficients[LOG_SIZE], size, detected, response)
                value += terms[0]
                b_score += terms[1]
                size_score += terms[2]
                b_information += terms[3]
                b_size += terms[4]
                size_information += terms[5]
        # The truncated likelihood is not concave everywhere, and Newton's steps need a matrix that is.
        b_information = max(b_information, 0.0)

        out.score[a] += a_score
        out.score[b] += b_score
        out.own_information[a] += a_information
        out.own_information[b] += b_information
        border[a, slope] += a_slope
        border[b, log_size] += b_size
        out.field_score[node] += a_loading * a_score + b_loading * b_score
        out.field_information[node] += a_loading**2 * a_information + b_loading**2 * b_information
        out.own_coupling[model.pairs.of_patch[patch], 0] += a_loading * a_information
        out.own_coupling[model.pairs.of_patch[patch], 1] += b_loading * b_information
        coupling[node, slope] += a_loading * a_slope
        coupling[node, log_size] += b_loading * b_size

        beta = alpha + n_covariates
        for row in range(n_covariates):
            x = patches.covariates[patch, row]
            score[alpha + row] += a_score * x
            score[beta + row] += b_score * x
            border[a, alpha + row] += a_information * x
            border[b, beta + row] += b_information * x
            information[slope, alpha + row] += a_slope * x
            information[log_size, beta + row] += b_size * x
            coupling[node, alpha + row] += a_loading * a_information * x
            coupling[node, beta + row] += b_loading * b_information * x
            for column in range(row + 1):
                information[alpha + row, alpha + column] += a_information * x * patches.covariates[patch, column]
                information[beta + row, beta + column] += b_information * x * patches.covariates[patch, column]

    value += coefficients[LOG_SIZE] - model.priors.size_rate * size
    score[log_size] = size_score + 1 - model.priors.size_rate * size
    information[log_size, log_size] = size_information + model.priors.size_rate * size
    _add_trend(model, out)
    for row in range(len(score)):
        for column in range(alpha, row):
            information[column, row] = information[row, column]
    return value + _add_gaussian_prior(model.priors.precision, gene.prior_mean, coefficients, out), out


@in_place
def _add_trend(model: Model, out: Derivatives) -> None:
    """Fill in the derivatives by theta, which acts only through the field, by the chain rule."""
    trend, n_own, n_features = model.trend, 2 * model.n_samples, model.trend.shape[1]
    for node in range(len(trend)):
        for feature in range(n_features):
            out.score[n_own + feature] += trend[node, feature] * out.field_score[node]
            out.coupling[node, feature] = trend[node, feature] * out.field_information[node]
    for a in range(model.n_samples):
        for pair in range(model.pairs.starts[a], model.pairs.starts[a + 1]):
            node, on_a, on_b = model.pairs.node[pair], out.own_coupling[pair, 0], out.own_coupling[pair, 1]
            for feature in range(n_features):
                out.information[a, feature] += trend[node, feature] * on_a
                out.information[model.n_samples + a, feature] += trend[node, feature] * on_b
    shared = out.information[n_own:]
    add_products(trend, n_features, out.coupling, len(shared), shared)
    for row in range(n_features, len(shared)):
        for feature in range(n_features):
            shared[row, feature] = shared[feature, row]


@in_place
def _add_gaussian_prior(precision: Floats, mean: Floats, coefficients: Floats, out: Derivatives) -> float:
    """Add the prior. The information omits its only terms off the diagonal: 1e-4, between published intercepts."""
    value, n_own = 0.0, len(out.own_information)
    for row in range(len(mean)):
        pull = 0.0
        for column in range(len(mean)):
            pull += precision[row, column] * (coefficients[column] - mean[column])
        if row < n_own:
            out.own_information[row] += precision[row, row]
        else:
            out.information[row, row - n_own] += precision[row, row]
        out.score[row] -= pull
        value -= 0.5 * pull * (coefficients[row] - mean[row])
    return value
