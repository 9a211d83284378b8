"""Estimates, intervals and p-values of contrasts, from each gene's sample effects and their variances."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from ..compute import blocks
from ..pvalues import SMALLEST_P, normal_pvalues
from ..types import Bools, Floats
from .composition import best_measured, sample_offsets, typical_effect
from .elimination import merge_ratios
from .groups import relative_variances
from .regression import Design, fit_grid, variance_grid
from .responses import weigh_responses
from .variance import centre_ratios, learned_posterior, match_median, unreplicated_prior

INTERVAL_TAILS = (0.025, 0.975)
MAX_STRATA, MIN_STRATUM_GENES = 3, 25
MAX_BLOCK_POINTS = 2**17
MIN_NOISE = 1e-6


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
    noise: Floats,
    design: Design,
    *,
    replicated: Bools,
    covariates: Floats | None,
    extra_variance: Floats | float = 0.0,
    widening: Floats | float = 0.0,
    correct_composition: bool = True,
    intervals: bool = True,
    threshold: float = 0.0,
) -> Contrasts:
    """Test the design's contrasts, averaging over each gene's posterior of the variance between subjects.

    ``noise`` is the effects' sampling variance, genes by samples. ``replicated`` has one value a group.
    ``covariates`` (genes by columns) may predict the variance between subjects, the last most. With None, that variance
    is not borrowed from other genes, as in a t-test.
    ``extra_variance`` (genes by contrasts) is error that all subjects of an arm share, which replicates cannot reveal.
    ``widening`` is more of it, which moves no estimate: it has no say in which effect is the typical one.
    The ``intervals`` take much of the time; without them, ``low`` and ``high`` are NaN.
    The null hypothesis is that a contrast is no further from 0 than ``threshold``.
    """
    noise = np.maximum(noise, MIN_NOISE)
    if correct_composition:
        effects = effects - sample_offsets(effects, noise)
    design = weigh_responses(effects, design)
    ratios, log_variances = variance_grid(design)
    relative = np.ones(len(design.group))
    if covariates is not None:
        relative = relative_variances(effects, noise, design, replicated)
    best, s2 = best_measured(noise), np.exp(log_variances)

    # The posterior, estimates and variances are genes by contrasts by grid points.
    if replicated.any():
        posterior, estimates, variances, subject_sd = _mixture(effects, noise, design, relative, covariates)
        variances += np.expand_dims(extra_variance, -1)
        # A lone subject may be further from its group's mean than replicates of the other groups suggest.
        for lone in np.flatnonzero(~replicated @ design.involved):
            unit = s2 + np.median(posterior[:, lone] @ s2)
            factor = _inflation(estimates[best, lone], variances[best, lone], posterior[best, lone], unit)
            variances[:, lone] += factor * unit
    else:
        estimates, variances = (
            x[:, 0] for x in fit_grid(effects, noise, design, relative, ratios[:1], log_variances)[1:]
        )
        variances += np.expand_dims(extra_variance, -1)
        pvalues, posterior = normal_pvalues(estimates / np.sqrt(variances)), np.empty_like(variances)
        # With one prior for all, genes whose field gives them wide errors would lower it for those that have none.
        for alike in _strata(covariates, best):
            for contrast in range(len(design.contrasts)):
                posterior[alike, contrast] = unreplicated_prior(pvalues[alike & best, contrast], log_variances)
        subject_sd = posterior @ np.sqrt(s2)

    if correct_composition:
        centre, uncertainty = typical_effect(*_moments(estimates, variances, posterior))
        estimates -= centre[:, None]
        variances += uncertainty[:, None]
        effects = effects - centre @ np.linalg.pinv(design.weights, rtol=1e-8)

    variances += np.expand_dims(widening, -1)
    estimate, variance = _moments(estimates, variances, posterior)
    pval, low, high = np.full((3, *estimate.shape), np.nan)
    for genes in blocks(len(estimate), max(MAX_BLOCK_POINTS // estimates[0].size, 1)):
        means, sds, weights = estimates[genes], np.sqrt(variances[genes]), posterior[genes]
        size = means * np.sign(estimate[genes, :, None])
        near = np.vecdot(weights, ndtr((threshold - size) / sds))
        pval[genes] = near + (np.vecdot(weights, ndtr((-threshold - size) / sds)) if threshold else near)
        if intervals:
            low[genes], high[genes] = (_quantile(means, sds, weights, level) for level in INTERVAL_TAILS)
    return Contrasts(estimate, np.sqrt(variance), low, high, np.clip(pval, SMALLEST_P, 1), subject_sd, effects)


def _mixture(
    effects: Floats, noise: Floats, design: Design, relative: Floats, covariates: Floats | None
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the weights, means and variances of each contrast's posterior, and the sd between subjects."""
    ratios, log_variances = variance_grid(design)
    n_genes, n_contrasts = len(effects), len(design.contrasts)
    # With several ratios, the contrasts at all points would fill the memory. They get a second pass, in blocks.
    first = design if len(ratios) == 1 else design._replace(contrasts=design.contrasts[:0])
    if len(ratios) > 1 and design.responses and covariates is not None:
        best = best_measured(noise)
        rough = fit_grid(effects[best], noise[best], first, relative, ratios, log_variances[::2])
        ratios = centre_ratios(ratios, rough.log_likelihood)
    grid = fit_grid(effects, noise, first, relative, ratios, log_variances)
    if covariates is None:
        posterior = softmax(grid.log_likelihood, axis=(1, 2)) + 1e-300
    else:
        posterior = learned_posterior(grid.log_likelihood, log_variances, covariates)
    subject_sd = np.tensordot(posterior, np.sqrt(np.outer(1 + ratios.sum(axis=1), np.exp(log_variances))))
    subject_sd = np.repeat(subject_sd[:, None], n_contrasts, axis=1)
    if len(ratios) == 1:
        return (
            np.broadcast_to(posterior, grid.variance[:, 0].shape),
            grid.estimate[:, 0],
            grid.variance[:, 0],
            subject_sd,
        )

    # Points of the grid at which a contrast has about the same variance become one.
    nothing = np.zeros((1, len(relative)))
    between = fit_grid(nothing, nothing, design, relative, ratios, np.zeros(1)).variance[0, :, :, 0]
    shift = np.rint(np.log(between / between[0]) / np.diff(log_variances)[0]).astype(np.int64)
    merged = np.zeros((3, n_genes, n_contrasts, len(log_variances)))
    for genes in blocks(n_genes, max(MAX_BLOCK_POINTS // (posterior[0].size * n_contrasts), 1)):
        grid = fit_grid(effects[genes], noise[genes], design, relative, ratios, log_variances)
        merge_ratios(posterior[genes], grid.estimate, grid.variance, shift, merged[:, genes])
    return merged[0], merged[1], merged[2], subject_sd


def compare_alone(effects: Floats, design: Design, replicated: Bools) -> Contrasts:
    """Test each row by its own replicates alone."""
    noise = np.zeros_like(effects)
    return compare_subjects(
        effects, noise, design, replicated=replicated, covariates=None, correct_composition=False, intervals=False
    )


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


def _strata(covariates: Floats | None, best: Bools) -> list[Bools]:
    """Divide the genes by the last covariate, into a few sets with equally many of the ``best``."""
    n_strata = min(int(best.sum()) // MIN_STRATUM_GENES, MAX_STRATA)
    if n_strata < 2 or covariates is None or covariates.shape[1] == 0:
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
