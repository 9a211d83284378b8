"""The regression of the outcome on loadings and covariates: its scaling, its priors, its mode and its sampler."""

from typing import NamedTuple

import numpy as np

from ..types import Bools, Floats
from .outcomes import CONTINUOUS, SURVIVAL, Outcome

#: Shares of a Newton step that proposals take. Short ones get out of the flat tails that separation gives.
PROPOSAL_STEPS = (1.0, 0.4)


class Priors(NamedTuple):
    """Every variance is inverse gamma, worth ``freedom`` values of the given typical variance."""

    freedom: float = 2.0
    #: Of the edges' noise, the loadings, and the covariates' coefficients.
    scale: float = 1.0
    #: Of the loadings' coefficients, and of a continuous outcome's residuals.
    slope_scale: float = 1.0
    residual_scale: float = 1.0


class Variances(NamedTuple):
    """Of the loadings' coefficients, of the other coefficients, and of a continuous outcome's residuals."""

    loading: float
    covariate: float
    residual: float


class Regression(NamedTuple):
    """The predictors are the loadings and then the ``covariates``, whose last column is any intercept."""

    outcome: Outcome
    covariates: Floats
    #: One a predictor: it enters as ``(value - centre) / scale``. The covariates already have.
    centre: Floats
    scale: Floats
    #: The same for a continuous outcome.
    y_centre: float
    y_scale: float

    def predictors(self, loadings: Floats) -> Floats:
        """Return the scaled predictors, given the subjects' loadings."""
        q = loadings.shape[1]
        return np.hstack([(loadings - self.centre[:q]) / self.scale[:q], self.covariates])

    def unscaled(self, coefficients: Floats) -> Floats:
        """Return coefficients for the raw predictors, and an intercept. For survival, that centres the risk score."""
        slopes = coefficients * self.y_scale / self.scale
        intercept = self.y_centre - slopes @ self.centre
        if self.outcome.kind != SURVIVAL:
            slopes, intercept = slopes[..., :-1], intercept + slopes[..., -1]
        return np.concatenate([slopes, intercept[..., None]], axis=-1)


class Fit(NamedTuple):
    """The posterior mode, with the variances estimated."""

    coefficients: Floats
    variances: Variances
    #: The log marginal likelihood at those variances, by Laplace's method.
    evidence: float


def set_up(outcome: Outcome, loadings: Floats, covariates: Floats, standardise: bool) -> Regression:
    """Scale to a standard deviation of 1, so that priors mean the same in any unit. Indicators are only centred."""
    raw = np.hstack([loadings, covariates])
    centre, scale, y_centre, y_scale = np.zeros(raw.shape[1]), np.ones(raw.shape[1]), 0.0, 1.0
    if standardise:
        centre, spread = raw.mean(axis=0), raw.std(axis=0)
        varies = spread > 1e-9 * np.abs(centre)
        scale = np.where(varies & ~((raw == 0) | (raw == 1)).all(axis=0), spread, np.maximum(np.abs(centre), 1))
        if outcome.kind == CONTINUOUS:
            y_centre, y_scale = outcome.y.mean(), outcome.y.std() or 1.0
            outcome = outcome._replace(y=(outcome.y - y_centre) / y_scale)
    scaled = (covariates - centre[loadings.shape[1] :]) / scale[loadings.shape[1] :]
    if outcome.kind != SURVIVAL:
        scaled, centre, scale = np.column_stack([scaled, np.ones(len(raw))]), np.append(centre, 0), np.append(scale, 1)
    return Regression(outcome, scaled, centre, scale, y_centre, y_scale)


def fit_regression(regression: Regression, loadings: Floats, priors: Priors) -> Fit:
    """Alternate Newton steps with variational updates of the variances."""
    outcome, x = regression.outcome, regression.predictors(loadings)
    is_loading = np.arange(x.shape[1]) < loadings.shape[1]
    coefficients, variances = np.zeros(x.shape[1]), Variances(priors.scale, priors.scale, outcome.y.var() or 1.0)
    for _ in range(100):
        here, step, curvature = _newton(outcome, x, coefficients, variances, is_loading)
        while _log_posterior(outcome, x, coefficients + step, variances, is_loading) < here - 1e-9:
            step = step / 2
        coefficients, covariance, last = coefficients + step, np.linalg.inv(curvature), variances
        misfit = np.square(outcome.y - x @ coefficients).sum() + np.vdot(x @ covariance, x)
        counts, squares = _variance_posterior(coefficients**2 + np.diag(covariance), misfit, len(x), is_loading, priors)
        variances = Variances(*squares / counts)
        if step @ curvature @ step < 1e-5 and np.allclose(variances, last, rtol=0.02, atol=0):
            break
    prior_variance = np.where(is_loading, last.loading, last.covariate)
    return Fit(coefficients, variances, here - (np.linalg.slogdet(curvature)[1] + np.log(prior_variance).sum()) / 2)


def draw_regression(
    regression: Regression, loadings: Floats, coefficients: Floats, priors: Priors, rng: np.random.Generator
) -> tuple[Floats, Variances]:
    """Draw the variances, and then the coefficients by proposals around Newton steps.

    For a continuous outcome a whole step is the exact conditional, and is always accepted.
    """
    outcome, x = regression.outcome, regression.predictors(loadings)
    is_loading, misfit = np.arange(x.shape[1]) < loadings.shape[1], np.square(outcome.y - x @ coefficients).sum()
    counts, squares = _variance_posterior(coefficients**2, misfit, len(x), is_loading, priors)
    variances = Variances(*squares / rng.chisquare(counts))

    here, step, curvature = _newton(outcome, x, coefficients, variances, is_loading)
    root = np.linalg.cholesky(curvature)
    if outcome.kind == CONTINUOUS:
        return coefficients + step + np.linalg.solve(root.T, rng.standard_normal(len(step))), variances
    for share in PROPOSAL_STEPS:
        width, noise = np.sqrt(share * (2 - share)), rng.standard_normal(len(step))
        proposal = coefficients + share * step + width * np.linalg.solve(root.T, noise)
        there, back, other_curvature = _newton(outcome, x, proposal, variances, is_loading)
        other_root = np.linalg.cholesky(other_curvature)
        other_noise = other_root.T @ (coefficients - proposal - share * back) / width
        asymmetry = np.log(np.diag(other_root) / np.diag(root)).sum() + (noise @ noise - other_noise @ other_noise) / 2
        if rng.standard_exponential() > here - there - asymmetry:
            coefficients, here, step, root = proposal, there, back, other_root
    return coefficients, variances


def _variance_posterior(
    squares: Floats, misfit: float, n_subjects: int, is_loading: Bools, priors: Priors
) -> tuple[Floats, Floats]:
    """Return the degrees of freedom and the sums of squares behind the fields of ``Variances``."""
    counts = np.array([is_loading.sum(), (~is_loading).sum(), n_subjects])
    sums = np.array([squares @ is_loading, squares @ ~is_loading, misfit])
    return counts + priors.freedom, sums + priors.freedom * np.array(
        [priors.slope_scale, priors.scale, priors.residual_scale]
    )


def _log_posterior(outcome: Outcome, x: Floats, coefficients: Floats, variances: Variances, is_loading: Bools) -> float:
    penalty = coefficients**2 @ np.where(is_loading, 1 / variances.loading, 1 / variances.covariate)
    return outcome.likelihood(x @ coefficients, variances.residual).value - float(penalty) / 2


def _newton(
    outcome: Outcome, x: Floats, coefficients: Floats, variances: Variances, is_loading: Bools
) -> tuple[float, Floats, Floats]:
    """Return the log posterior, Newton's step and the curvature."""
    precision, eta = np.where(is_loading, 1 / variances.loading, 1 / variances.covariate), x @ coefficients
    value, slope, weight = outcome.likelihood(eta, variances.residual)
    curvature = outcome.information(x, eta, weight) + np.diag(precision)
    step = np.linalg.solve(curvature, slope @ x - precision * coefficients)
    return value - float(coefficients**2 @ precision) / 2, step, curvature
