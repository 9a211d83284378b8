"""Estimates, intervals and p-values of contrasts, from each gene's sample effects and their covariance."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..pvalues import SMALLEST_P, normal_pvalues
from ..types import Floats
from .composition import sample_offsets, typical_effect
from .regression import Design, fit_grid, variance_grid
from .variance import learned_posterior, unreplicated_prior

INTERVAL_TAILS = (0.025, 0.975)


class Contrasts(NamedTuple):
    """Genes by contrasts, unless said otherwise."""

    estimate: Floats
    se: Floats
    low: Floats
    high: Floats
    pval: Floats
    subject_sd: Floats
    #: Genes by samples: the effects as they were compared, after any correction for composition.
    effects: Floats


def compare_subjects(
    effects: Floats,
    covariance: np.ndarray,
    design: Design,
    *,
    covariates: Floats,
    extra_variance: Floats | float = 0.0,
    correct_composition: bool = True,
) -> Contrasts:
    """Test the design's contrasts, averaging over each gene's posterior of the variance between subjects.

    ``covariates`` (genes by columns) may predict that variance. ``extra_variance`` (genes by contrasts) is error that
    all subjects of an arm share, so that replicates cannot reveal it.
    """
    if correct_composition:
        effects = effects - sample_offsets(effects, covariance)
    ratios, log_variances = variance_grid(design)
    grid = fit_grid(effects, covariance, design, ratios, log_variances)
    # From here on: genes by contrasts by grid points.
    estimates, variances = (x.reshape(len(effects), -1, x.shape[-1]).mT for x in (grid.estimate, grid.variance))
    variances = variances + np.expand_dims(extra_variance, -1)

    if design.residual_df > 0:
        posterior = learned_posterior(grid.log_likelihood, log_variances, covariates).reshape(len(effects), 1, -1)
    else:
        prior = unreplicated_prior(normal_pvalues(estimates / np.sqrt(variances)), log_variances)
        posterior = np.tile(prior, (len(effects), 1, 1))

    if correct_composition:
        centre, uncertainty = typical_effect(*_moments(estimates, variances, posterior))
        estimates, variances = estimates - centre[:, None], variances + uncertainty[:, None]
        effects = effects - design.matrix @ np.linalg.pinv(design.contrasts) @ centre

    estimate, variance = _moments(estimates, variances, posterior)
    sds = np.sqrt(variances)
    tail = np.minimum(*((posterior * ndtr(sign * estimates / sds)).sum(axis=2) for sign in (-1, 1)))
    low, high = (_quantile(estimates, sds, posterior, level) for level in INTERVAL_TAILS)
    total_sd = np.sqrt(np.outer(1 + ratios, np.exp(log_variances))).ravel()
    subject_sd = np.broadcast_to(posterior @ total_sd, estimate.shape)
    return Contrasts(estimate, np.sqrt(variance), low, high, np.clip(2 * tail, SMALLEST_P, 1), subject_sd, effects)


def compare_cells(effects: Floats, covariance: np.ndarray, design: Design) -> Contrasts:
    """Wald tests that allow no variance between subjects."""
    estimate = effects @ design.weights
    se = np.sqrt(np.maximum((design.weights * (covariance @ design.weights)).sum(axis=1), 1e-12))
    low, high = (estimate + ndtri(level) * se for level in INTERVAL_TAILS)
    return Contrasts(estimate, se, low, high, normal_pvalues(estimate / se), np.full_like(se, np.nan), effects)


def _moments(means: Floats, variances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Mean and variance of a mixture over the last axis."""
    mean = (weights * means).sum(axis=-1)
    return mean, (weights * (variances + (means - mean[..., None]) ** 2)).sum(axis=-1)


def _quantile(means: Floats, sds: Floats, weights: Floats, level: float) -> Floats:
    """Quantile of a mixture of normals over the last axis, by Newton's method on the probit scale."""
    quantile = (weights * (means + ndtri(level) * sds)).sum(axis=-1)
    for _ in range(4):
        z = (quantile[..., None] - means) / sds
        probit = ndtri((weights * ndtr(z)).sum(axis=-1))
        slope = (weights * np.exp(-(z**2) / 2) / sds).sum(axis=-1) / np.exp(-(probit**2) / 2)
        quantile -= (probit - ndtri(level)) / slope
    return quantile
