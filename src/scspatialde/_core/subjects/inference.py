"""Estimates, intervals and p-values of contrasts, from each gene's sample effects and their covariance."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..compute import blocks
from ..pvalues import SMALLEST_P, normal_pvalues
from ..types import Bools, Floats
from .composition import best_measured, sample_offsets, sampling_noise, typical_effect
from .groups import relative_variances
from .regression import Design, fit_grid, variance_grid
from .variance import learned_posterior, match_median, unreplicated_prior

INTERVAL_TAILS = (0.025, 0.975)
MAX_STRATA, MIN_STRATUM_GENES = 3, 25
MAX_BLOCK_POINTS = 2**16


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
    replicated: Bools,
    covariates: Floats,
    extra_variance: Floats | float = 0.0,
    correct_composition: bool = True,
    intervals: bool = True,
) -> Contrasts:
    """Test the design's contrasts, averaging over each gene's posterior of the variance between subjects.

    ``covariance`` is genes by samples by samples or, for independent samples, genes by samples.
    ``replicated`` has one value a group. ``covariates`` (genes by columns) may predict that variance, the last most.
    ``extra_variance`` (genes by contrasts) is error that all subjects of an arm share, which replicates cannot reveal.
    The ``intervals`` take much of the time; without them, ``low`` and ``high`` are NaN.
    """
    noise = sampling_noise(covariance)
    if correct_composition:
        effects = effects - sample_offsets(effects, noise)
    ratios, log_variances = variance_grid(design)
    ratios = ratios if replicated.any() else ratios[:1]
    relative = relative_variances(effects, noise, design, replicated)
    grid = fit_grid(effects, covariance, design, relative, ratios, log_variances)
    total_variance = np.outer(1 + ratios, np.exp(log_variances)).ravel()
    # From here on: genes by contrasts by grid points.
    estimates, variances = (x.reshape(len(effects), -1, x.shape[-1]).mT for x in (grid.estimate, grid.variance))
    variances += np.expand_dims(extra_variance, -1)

    best = best_measured(noise)
    if replicated.any():
        posterior = learned_posterior(grid.log_likelihood, log_variances, covariates).reshape(len(effects), 1, -1)
        posterior = np.broadcast_to(posterior, variances.shape)
        # A lone subject may be further from its group's mean than replicates of the other groups suggest.
        unit = total_variance + np.median(posterior[:, 0] @ total_variance)
        for lone in np.flatnonzero(~replicated @ design.involved):
            factor = _inflation(estimates[best, lone], variances[best, lone], posterior[best, lone], unit)
            variances[:, lone] += factor * unit
    else:
        pvalues, posterior = normal_pvalues(estimates / np.sqrt(variances)), np.empty_like(variances)
        # With one prior for all, genes whose field gives them wide errors would lower it for those that have none.
        for alike in _strata(covariates, best):
            for contrast in range(len(design.contrasts)):
                posterior[alike, contrast] = unreplicated_prior(pvalues[alike & best, contrast], log_variances)

    if correct_composition:
        centre, uncertainty = typical_effect(*_moments(estimates, variances, posterior))
        estimates -= centre[:, None]
        variances += uncertainty[:, None]
        effects = effects - design.matrix @ np.linalg.pinv(design.contrasts) @ centre

    estimate, variance = _moments(estimates, variances, posterior)
    tail, low, high = np.full((3, *estimate.shape), np.nan)
    for genes in blocks(len(estimate), max(MAX_BLOCK_POINTS // estimates[0].size, 1)):
        means, sds, weights = estimates[genes], np.sqrt(variances[genes]), posterior[genes]
        tail[genes] = np.minimum(*((weights * ndtr(sign * means / sds)).sum(axis=2) for sign in (-1, 1)))
        if intervals:
            low[genes], high[genes] = (_quantile(means, sds, weights, level) for level in INTERVAL_TAILS)
    subject_sd = posterior @ np.sqrt(total_variance)
    return Contrasts(estimate, np.sqrt(variance), low, high, np.clip(2 * tail, SMALLEST_P, 1), subject_sd, effects)


def compare_cells(effects: Floats, covariance: np.ndarray, design: Design) -> Contrasts:
    """Wald tests that allow no variance between subjects."""
    estimate = effects @ design.weights
    se = np.sqrt(np.maximum((design.weights * (covariance @ design.weights)).sum(axis=1), 1e-12))
    low, high = (estimate + ndtri(level) * se for level in INTERVAL_TAILS)
    return Contrasts(estimate, se, low, high, normal_pvalues(estimate / se), np.full_like(se, np.nan), effects)


def no_contrasts(n_genes: int, design: Design) -> Contrasts:
    """Return NaN for every gene."""
    widths = [len(design.contrasts)] * (len(Contrasts._fields) - 1) + [len(design.matrix)]
    return Contrasts(*(np.full((n_genes, width), np.nan) for width in widths))


def expand(found: Contrasts, genes: Bools, design: Design) -> Contrasts:
    """Lay the results of some genes among all, with NaN for the others."""
    everything = no_contrasts(len(genes), design)
    for target, values in zip(everything, found, strict=True):
        target[genes] = values
    return everything


def _strata(covariates: Floats, best: Bools) -> list[Bools]:
    """Divide the genes by the last covariate, into a few sets with equally many of the ``best``."""
    n_strata = min(int(best.sum()) // MIN_STRATUM_GENES, MAX_STRATA) * (covariates.shape[1] > 0)
    if n_strata < 2:
        return [np.ones_like(best)]
    edges = np.quantile(covariates[best, -1], np.arange(1, n_strata) / n_strata, method="lower")
    # An edge at the very top would leave the last set without any of the best.
    stratum = np.searchsorted(edges[edges < covariates[best, -1].max()], covariates[:, -1])
    return [stratum == each for each in np.unique(stratum)]


def _inflation(estimates: Floats, variances: Floats, posterior: Floats, unit: Floats) -> float:
    """Find how many ``unit`` must be added to the variances to bring the median p-value up to a half."""

    def pvalues(log_factor: float) -> Floats:
        return (posterior * normal_pvalues(estimates / np.sqrt(variances + np.exp(log_factor) * unit))).sum(axis=1)

    return float(np.exp(match_median(pvalues, -10, 12)))


def _moments(means: Floats, variances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Mean and variance of a mixture over the last axis."""
    mean = np.vecdot(weights, means)
    spread = np.einsum("...k,...k,...k", weights, means, means) - mean**2
    return mean, np.vecdot(weights, variances) + np.maximum(spread, 0)


def _quantile(means: Floats, sds: Floats, weights: Floats, level: float) -> Floats:
    """Quantile of a mixture of normals over the last axis, by Newton's method on the probit scale."""
    quantile = (weights * (means + ndtri(level) * sds)).sum(axis=-1)
    for _ in range(4):
        z = (quantile[..., None] - means) / sds
        probit = ndtri((weights * ndtr(z)).sum(axis=-1))
        slope = (weights * np.exp(-(z**2) / 2) / sds).sum(axis=-1) / np.exp(-(probit**2) / 2)
        quantile -= (probit - ndtri(level)) / slope
    return quantile
