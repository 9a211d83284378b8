"""One Markov chain over the whole model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..types import Floats, Ints
from .gibbs import draw_exactly
from .hamiltonian import Hamiltonian
from .mode import RIDGE
from .networks import Networks, Sums, best_loadings, project, weighted_sums
from .outcomes import CONTINUOUS
from .regression import Priors, Regression, Variances, draw_regression, fit_regression


class Model(NamedTuple):
    """The data and the priors."""

    networks: Networks
    priors: Priors
    regression: Regression | None
    #: The subjects that are in the regression. The others inform the subnetworks only.
    rows: Ints
    #: Whether the outcome informs the loadings, and through them the subnetworks.
    joint: bool


class Draws(NamedTuple):
    """The first axis is the draw."""

    u: np.ndarray
    loadings: np.ndarray
    #: Of the edges' noise, of the loadings, and of a continuous outcome's scaled residuals.
    variances: Floats
    #: For the scaled predictors.
    coefficients: Floats


def run_chain(
    model: Model,
    u: Floats,
    exact: bool,
    n_warmup: int,
    n_draws: int,
    rng: np.random.Generator,
    tick: Callable[[], object] = lambda: None,
) -> Draws:
    """Sample from the subnetworks ``u`` on, by exact Gibbs steps or Hamiltonian ones. ``tick`` is called each sweep."""
    networks, priors, regression, rows, joint = model
    total, hamiltonian = networks.squares(), Hamiltonian(u, n_warmup)
    loadings, (products, gram) = best_loadings(networks, u, RIDGE), project(networks, u)
    coefficients, variances = np.empty(0), Variances(np.nan, np.nan, np.nan)
    if regression is not None:
        coefficients, variances, _ = fit_regression(regression, loadings[rows], priors)
    draws = Draws(
        np.empty((n_draws, *u.shape), dtype=np.float32),
        np.empty((n_draws, *loadings.shape), dtype=np.float32),
        np.empty((n_draws, 3)),
        np.empty((n_draws, len(coefficients))),
    )

    for sweep in range(-n_warmup, n_draws):
        misfit = max(total - np.vdot(loadings, 2 * products - loadings @ gram), 0)
        squares = np.array([misfit, np.vdot(loadings, loadings)]) + priors.freedom * priors.scale
        noise, spread = squares / rng.chisquare(np.array([networks.n_values, loadings.size]) + priors.freedom)

        # A missing diagonal is integrated out here, and drawn only for the subnetworks' step.
        covariance = np.linalg.inv(gram / noise + np.eye(len(gram)) / spread)
        fresh = products @ covariance / noise + rng.standard_normal(loadings.shape) @ np.linalg.cholesky(covariance).T
        if regression is not None:
            if joint:
                fresh[rows] = _heed_outcome(
                    regression, loadings[rows], fresh[rows], covariance, coefficients, variances, rng
                )
            coefficients, variances = draw_regression(regression, fresh[rows], coefficients, priors, rng)
        loadings = fresh
        if sweep >= 0:
            for column, value in zip(
                draws, (u, loadings, (noise, spread, variances.residual), coefficients), strict=True
            ):
                column[sweep] = value

        sums = _draw_sums(networks, u, loadings, noise, rng)
        u = draw_exactly(u, sums, rng) if exact else hamiltonian.draw(sums, loadings / np.sqrt(noise), rng)
        products, gram = project(networks, u)
        tick()
    return draws


def _heed_outcome(
    regression: Regression,
    old: Floats,
    fresh: Floats,
    covariance: Floats,
    coefficients: Floats,
    variances: Variances,
    rng: np.random.Generator,
) -> Floats:
    """Turn loadings drawn from the networks alone into a draw that is given the outcome too."""
    outcome, eta = regression.outcome, regression.predictors(fresh) @ coefficients
    slopes = (coefficients / regression.scale)[: old.shape[1]]
    if outcome.kind == CONTINUOUS:
        surprise = outcome.y - eta - np.sqrt(variances.residual) * rng.standard_normal(len(eta))
        return fresh + np.outer(surprise, covariance @ slopes / (slopes @ covariance @ slopes + variances.residual))
    gain = outcome.draw_subject_likelihood(eta + (old - fresh) @ slopes, eta, rng)
    return np.where((gain + rng.standard_exponential(len(eta)) > 0)[:, None], fresh, old)


def _draw_sums(networks: Networks, u: Floats, loadings: Floats, noise: float, rng: np.random.Generator) -> Sums:
    """Return the matrices of the subnetworks' density. Of a missing diagonal, only these sums need be drawn."""
    sums = weighted_sums(networks, u, loadings, 1 / noise)
    if networks.diagonal is None:
        root = np.linalg.qr(loadings).R.T
        sums.diagonal[:] += root @ rng.standard_normal((root.shape[1], len(u))) / np.sqrt(noise)
    return sums
