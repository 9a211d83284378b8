"""From one gene's fitted model to its effects in each sample."""

import math

import numpy as np

from ..compute import subkernel
from ..types import Floats
from .knots import N_KNOTS
from .likelihood import logistic
from .model import LOG_SIZE, SLOPE, Model

N_TISSUE_BINS = 32


@subkernel
def overall_effects(model: Model, coefficients: Floats, offsets: Floats, effect: Floats, gradient: Floats) -> None:
    """Write each sample's log mean count, were it made of the pooled tissue.

    ``offsets`` has what the field and the covariates add to each patch in the two parts. ``gradient`` receives the
    derivatives by each sample's two intercepts and by the log size, in three columns.
    """
    tissue = _pooled_tissue(model, coefficients[SLOPE], offsets)
    for a in range(model.n_samples):
        b = model.n_samples + a
        total = by_a = by_b = by_size = 0.0
        for row in range(len(tissue)):
            if tissue[row, 0] == 0:
                continue
            active = logistic(coefficients[a] + tissue[row, 1])[0]
            positive, by_mean, by_log_size = _positive_mean(
                coefficients[b] + tissue[row, 2], coefficients[LOG_SIZE], model.lognormal
            )
            mean = tissue[row, 0] * active * positive
            total += mean
            by_a += mean * (1 - active)
            by_b += mean * by_mean
            by_size += mean * by_log_size
        effect[a] = math.log(total)
        gradient[a, 0], gradient[a, 1], gradient[a, 2] = by_a / total, by_b / total, by_size / total


@subkernel
def fitted_intensities(model: Model, coefficients: Floats, offsets: Floats) -> Floats:
    """Return the sum that the log-normal model expects of each sample's own cells."""
    patches, totals = model.patches, np.zeros(model.n_samples)
    for patch, a in enumerate(patches.sample):
        for knot in range(N_KNOTS):
            log_depth = patches.log_depth[patch, knot]
            logit = coefficients[a] + offsets[patch, 0] + coefficients[SLOPE] * model.depth_in_activation * log_depth
            log_mean = coefficients[model.n_samples + a] + offsets[patch, 1] + log_depth
            positive = _positive_mean(log_mean, coefficients[LOG_SIZE], True)[0]
            totals[a] += patches.cells[patch, knot] * logistic(logit)[0] * positive
    return totals


@subkernel
def _positive_mean(log_mean: float, log_size: float, lognormal: bool) -> tuple[float, float, float]:
    """Return the mean of the values above 0, and the derivatives of its log by the two arguments."""
    size = math.exp(log_size)
    if lognormal:
        return math.exp(log_mean + 0.5 / size), 1.0, -0.5 / size
    odds_share, softplus = logistic(log_mean - log_size)
    positive = -math.expm1(-size * softplus)
    zero_odds = (1 - positive) / positive
    return math.exp(log_mean) / positive, 1 - zero_odds * size * odds_share, -zero_odds * size * (softplus - odds_share)


@subkernel
def _pooled_tissue(model: Model, slope: float, offsets: Floats) -> Floats:
    """All cells in a few bins of like expression: each bin's share, and its offsets in the two parts."""
    patches = model.patches
    low, high = np.inf, -np.inf
    for patch in range(len(patches.node)):
        for knot in range(N_KNOTS):
            if patches.cells[patch, knot] > 1e-6:
                level = (offsets[patch, 0] + offsets[patch, 1]) / 2 + patches.log_depth[patch, knot]
                low, high = min(low, level), max(high, level)

    tissue, n_cells = np.zeros((N_TISSUE_BINS, 3)), 0.0
    for patch in range(len(patches.node)):
        for knot in range(N_KNOTS):
            cells, log_depth = patches.cells[patch, knot], patches.log_depth[patch, knot]
            if cells > 1e-6:
                level = (offsets[patch, 0] + offsets[patch, 1]) / 2 + log_depth
                row = int(N_TISSUE_BINS * (level - low) / (high - low + 1e-6))
                tissue[row, 0] += cells
                tissue[row, 1] += cells * (offsets[patch, 0] + slope * model.depth_in_activation * log_depth)
                tissue[row, 2] += cells * (offsets[patch, 1] + log_depth)
                n_cells += cells
    for row in range(N_TISSUE_BINS):
        if tissue[row, 0] > 0:
            tissue[row, 1] /= tissue[row, 0]
            tissue[row, 2] /= tissue[row, 0]
            tissue[row, 0] /= n_cells
    return tissue
