"""BSNMani on one cohort: the mode, the chains, and the resampling of subjects."""

from typing import NamedTuple

import numpy as np

from ..compute import in_threads, map_tasks, ticking
from ..types import Floats, Ints
from .chain import Draws, Model, run_chain
from .mode import RIDGE, explained, find_subnetworks, refit
from .networks import Networks, best_loadings
from .outcomes import Subjects
from .regression import Priors, Regression, fit_regression, set_up
from .scores import resampling_weights
from .stiefel import aligned, polar, preconditioner

#: Hamiltonian steps are faster from about 40 genes on, but exact ones cope better with surplus subnetworks.
MAX_GIBBS_GENES = 64
#: On scaled outcomes, a typical residual variance of 1 would swamp a good fit.
DEFAULT_PRIORS = Priors(residual_scale=0.01)
#: Shrinking the loadings' coefficients further keeps a small cohort from overfitting. It is not for reported effects,
#: as it would hand part of a subnetwork's effect to any covariate that goes with it.
PREDICTIVE_PRIORS = DEFAULT_PRIORS._replace(slope_scale=0.05)
#: Chains start this many posterior standard deviations from the mode.
START_SPREAD = 2.0
#: With fewer edges in all, threads would only queue for the interpreter.
MIN_EDGES_FOR_THREADS = 10**6


class Settings(NamedTuple):
    """The user's choices that define the model."""

    published: bool
    center: bool
    n_subnetworks: int | None

    @property
    def priors(self) -> Priors:
        """The paper's, or those for scaled data."""
        return Priors() if self.published else DEFAULT_PRIORS

    def predictive_fit(self, subjects: Subjects, loadings: Floats) -> tuple[Floats, float]:
        """Return the coefficients that predictions use, and their model's log marginal likelihood."""
        regression = set_up(subjects.outcome(), loadings, subjects.covariates, not self.published)
        fit = fit_regression(regression, loadings, Priors() if self.published else PREDICTIVE_PRIORS)
        return regression.unscaled(fit.coefficients), fit.evidence


class Sampling(NamedTuple):
    """The user's choices of how to sample it."""

    joint: bool
    exact: bool
    n_chains: int
    n_draws: int
    n_resamples: int
    n_jobs: int


class Projection(NamedTuple):
    """What turns any subject's network into loadings, in the network's own unit."""

    u: Floats
    ridge: float
    missing_diagonal: bool
    #: The loadings of the mean network, if that is subtracted.
    offset: Floats

    def loadings(self, edges: Floats) -> Floats:
        """Use the networks alone."""
        diagonal = None if self.missing_diagonal else np.zeros((len(edges), len(self.u)))
        return best_loadings(Networks(edges, diagonal), self.u, self.ridge) - self.offset


class Prepared(NamedTuple):
    """Networks as the model sees them: ``(edges - mean) / unit``."""

    networks: Networks
    mean: Floats
    unit: float

    def projection(self, u: Floats, ridge: float) -> Projection:
        """Return the map for these subnetworks."""
        plain = Projection(u, ridge, self.networks.diagonal is None, np.zeros(u.shape[1]))
        return plain._replace(offset=plain.loadings(self.mean[None])[0])


class Posterior(NamedTuple):
    """Aligned, and in the user's units."""

    projection: Projection
    #: One row a subject, from the networks alone.
    loadings: Floats
    #: Chains first. The coefficients are those of the raw predictors, and an intercept.
    draws: Draws
    #: One row for each resampling of the subjects.
    resampled_u: Floats
    resampled_coefficients: Floats
    #: The shares of the networks' sum of squares that are explained: in all, and between subjects.
    explained: Floats


def prepare(edges: Floats, settings: Settings) -> Prepared:
    """Centre if asked, and scale to a root mean square of 1 unless as published. ``edges`` is overwritten."""
    mean = edges.mean(axis=0) * settings.center
    edges -= mean
    networks = Networks(edges, None)
    if settings.published:
        return Prepared(networks._replace(diagonal=np.zeros((len(edges), networks.n_genes))), mean, 1.0)
    unit = float(np.sqrt(np.vdot(edges, edges) / edges.size)) or 1.0
    edges /= unit
    return Prepared(networks, mean, unit)


def fit_cohort(
    edges: Floats,
    clinical: tuple[Ints, Subjects] | None,
    settings: Settings,
    sampling: Sampling,
    rng: np.random.Generator,
) -> Posterior:
    """Fit the model. ``clinical`` has the rows and data of those with an outcome. ``edges`` is overwritten."""
    prepared = prepare(edges, settings)
    networks, unit = prepared.networks, prepared.unit
    mode, (rows, subjects) = find_subnetworks(networks, settings.n_subnetworks), clinical or (np.arange(0), None)
    n_jobs = sampling.n_jobs if edges.size >= MIN_EDGES_FOR_THREADS else 1

    def regression_on(loadings: Floats, chosen: Ints) -> Regression | None:
        if subjects is None:
            return None
        some = subjects.subset(chosen)
        return set_up(some.outcome(), loadings[rows[chosen]], some.covariates, not settings.published)

    everyone = np.arange(len(rows))
    regression = regression_on(best_loadings(networks, mode, RIDGE), everyone)
    model = Model(networks, settings.priors, regression, rows, sampling.joint)
    draws = _sample(model, mode, sampling, n_jobs, rng)
    u, ridge = polar(draws.u.mean(axis=(0, 1), dtype=np.float64))[0], draws.variances[..., 0] / draws.variances[..., 1]

    def resample(weights: Floats) -> tuple[Floats, Floats]:
        found = aligned(refit(networks, mode, weights, tolerance=1e-7), u)[0]
        loadings, chosen = best_loadings(networks, found, RIDGE), np.repeat(everyone, weights[rows].astype(np.int64))
        chosen = chosen if len(chosen) > 1 else everyone
        if (regression := regression_on(loadings, chosen)) is None:
            return found, np.empty(0)
        fit = fit_regression(regression, loadings[rows[chosen]], settings.priors)
        return found, regression.unscaled(fit.coefficients)

    weights = resampling_weights(len(edges), sampling.n_resamples, rng)
    resampled = map_tasks(resample, list(weights), n_jobs, "Resampling subjects", "fit")
    resampled_u = np.reshape([each[0] for each in resampled], (len(weights), *u.shape))
    resampled_coefficients = np.reshape([each[1] for each in resampled], (len(weights), draws.coefficients.shape[-1]))

    draws.loadings[:] *= unit
    draws.variances[:] *= [unit**2, unit**2, model.regression.y_scale**2 if model.regression else 1]
    for coefficients in (draws.coefficients, resampled_coefficients):
        coefficients[..., : u.shape[1]] /= unit
    between = networks.squares() - 2 * len(edges) * np.square(edges.mean(axis=0)).sum()
    shares = explained(networks, u) / np.maximum([networks.squares(), between], 1e-300)
    loadings = unit * best_loadings(networks, u, ridge.mean())
    return Posterior(
        prepared.projection(u, float(ridge.mean())), loadings, draws, resampled_u, resampled_coefficients, shares
    )


def _sample(model: Model, mode: Floats, sampling: Sampling, n_jobs: int, rng: np.random.Generator) -> Draws:
    """Run the chains, and align every draw with the mode."""
    networks, n_warmup = model.networks, max(sampling.n_draws // 4, 100)
    noise = max((networks.squares() - explained(networks, mode)[0]) / networks.n_values, 1e-12)
    jitter = preconditioner(mode, best_loadings(networks, mode, RIDGE) / np.sqrt(noise), 4 * len(mode))

    def chain(rng: np.random.Generator) -> Draws:
        start = polar(mode + START_SPREAD * jitter(rng.standard_normal(mode.shape)))[0]
        draws = run_chain(model, start, sampling.exact, n_warmup, sampling.n_draws, rng, tick)
        if model.regression is not None:
            draws = draws._replace(coefficients=model.regression.unscaled(draws.coefficients))
        for u, loadings, coefficients in zip(draws.u, draws.loadings, draws.coefficients, strict=True):
            u[:], order = aligned(u, mode)
            loadings[:] = loadings[:, order]
            if coefficients.size:
                coefficients[: len(order)] = coefficients[order]
        return draws

    with ticking(sampling.n_chains * (n_warmup + sampling.n_draws), "Sampling", "sweep") as tick:
        chains = list(in_threads(chain, rng.spawn(sampling.n_chains), n_jobs))
    return Draws._make(np.stack(column) for column in zip(*chains, strict=True))
