"""What all genes together say about each gene's variance between subjects.

The prior of log s2 is a hyperbolic law: normal in the middle, with exponential tails. On real patients the normal's own
tails are too light, and give too many very small p-values.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp, softmax

from ..types import Floats

#: Weak Gaussian hyperpriors, which matter only on small panels: means and standard deviations.
LOG_SCALE_PRIOR = (0.2, 0.35)
LOCATION_PRIOR = (-4.0, 2.0)
SLOPE_PRIOR = (0.0, 0.5)
RATIO_LOGIT_PRIOR = (0.0, 2.0)
#: The prior is widened by ``sqrt(1 + this / genes)`` for the error in its own estimate.
HYPERPARAMETER_COST = 10
#: With no replicates the scale cannot be learned. Pairs of real patients are calibrated at about 1.
UNREPLICATED_SCALE = 1.2
#: Subjects are never taken to differ by less than about 5%, where other errors hide how much they do.
UNREPLICATED_FLOOR = 2 * float(np.log(0.05))


def learned_posterior(log_likelihood: Floats, log_variances: Floats, covariates: Floats) -> Floats:
    """Posterior over the grid, genes by ratios by variances, under the prior of the highest marginal likelihood.

    The prior's location is linear in ``covariates``, genes by columns. ``log_likelihood`` is overwritten.
    """
    n_genes, n_ratios, _ = log_likelihood.shape
    log_likelihood -= log_likelihood.max(axis=(1, 2), keepdims=True)
    likelihood = np.exp(log_likelihood, out=log_likelihood)
    standardised = (covariates - covariates.mean(axis=0)) / (covariates.std(axis=0) + 1e-6)
    # A few extreme genes must not get extreme priors by extrapolation.
    basis = np.column_stack([np.ones(n_genes), np.clip(standardised, -3, 3)])
    hyperpriors = [
        LOG_SCALE_PRIOR,
        LOCATION_PRIOR,
        *[SLOPE_PRIOR] * covariates.shape[1],
        *[RATIO_LOGIT_PRIOR] * n_ratios,
    ]
    centre, width = np.array(hyperpriors).T

    def prior_of(parameters: Floats, widening: float = 1.0) -> tuple[Floats, Floats, Floats]:
        location, scale = basis @ parameters[1:-n_ratios], np.exp(parameters[0]) * widening
        z = (log_variances - location[:, None]) / scale
        return _hyperbolic(z), softmax(parameters[-n_ratios:]), z

    def loss(parameters: Floats) -> tuple[float, Floats]:
        prior, shares, z = prior_of(parameters)
        weight = shares @ likelihood * prior + 1e-300
        marginal = weight.sum(axis=1)
        pull = (weight / marginal[:, None] - prior) * 3 * z / np.sqrt(1 + 3 * z**2)
        by_location = basis.T @ pull.sum(axis=1) / np.exp(parameters[0])
        by_ratio = shares * (1 / marginal @ (likelihood @ prior[:, :, None])[:, :, 0] - n_genes)
        gradient = np.concatenate([[(pull * z).sum()], by_location, by_ratio])
        excess = (parameters - centre) / width
        return (excess @ excess / 2 - np.log(marginal).sum()) / n_genes, (excess / width - gradient) / n_genes

    bounds = [(np.log(0.3), np.log(5))] + [(None, None)] * (len(centre) - 1)
    best = minimize(loss, centre, jac=True, method="L-BFGS-B", bounds=bounds).x
    prior, shares, _ = prior_of(best, np.sqrt(1 + HYPERPARAMETER_COST / n_genes))
    # In place, as these are the largest arrays of a run.
    likelihood *= prior[:, None]
    likelihood *= shares[:, None]
    likelihood += 1e-300
    return np.divide(likelihood, likelihood.sum(axis=(1, 2), keepdims=True), out=likelihood)


def centre_ratios(ratios: Floats, log_likelihood: Floats) -> Floats:
    """Move the grid of ratios, so that one of its points lies where the likelihood of all genes peaks.

    Its steps are fourfold. Where all genes have much the same ratio, the nearest point could be off twofold for all.
    """
    total, centred = logsumexp(log_likelihood, axis=2).sum(axis=0), ratios.copy()
    for column, other in [(0, 1), (1, 0)]:
        line = np.flatnonzero((ratios[:, other] == ratios[total.argmax(), other]) & (ratios[:, column] > 0))
        if ratios[total.argmax(), column] > 0:
            peak, steps = total[line].argmax(), np.log(ratios[line, column])
            around = np.clip(peak, 1, len(line) - 2) + np.arange(-1, 2)
            bend, slope, _ = np.polyfit(steps[around] - steps[peak], total[line[around]], 2)
            if bend < 0:
                centred[:, column] *= np.clip(np.exp(-slope / (2 * bend)), 0.5, 2)
    return centred


def unreplicated_prior(pvalues: Floats, log_variances: Floats) -> Floats:
    """Prior over the variances under which the median p-value is a half. ``pvalues`` has the variances last."""

    def prior(location: float) -> Floats:
        return _hyperbolic((log_variances - location) / UNREPLICATED_SCALE)

    return prior(match_median(lambda location: pvalues @ prior(location), UNREPLICATED_FLOOR, log_variances[-1]))


def match_median(pvalues: Callable[[float], Floats], low: float, high: float) -> float:
    """Find where, between the bounds, p-values that grow with their argument have a median of a half."""

    def excess(argument: float) -> float:
        return float(np.median(pvalues(argument))) - 0.5

    if excess(low) >= 0:
        return low
    return high if excess(high) <= 0 else float(brentq(excess, low, high, xtol=1e-6))


def _hyperbolic(z: Floats) -> Floats:
    """Probabilities over the last axis, with a standard deviation of about 1 in ``z``."""
    return softmax(-np.sqrt(1 + 3 * z**2), axis=-1)
