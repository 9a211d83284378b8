"""From one gene's fitted model to its effects in each sample."""

import math

import numpy as np

from ..compute import kernel
from ..types import Floats
from .knots import N_KNOTS
from .likelihood import logistic
from .model import LOG_SIZE, SLOPE, Model

N_TISSUE_BINS = 32


@kernel
def overall_effects(model: Model, coefficients: Floats, field: Floats, effect: Floats, gradient: Floats) -> None:
    """Write each sample's log mean count, were it made of the pooled tissue.

    ``gradient`` receives the derivatives by the coefficients, samples by coefficients.
    """
    tissue = _pooled_tissue(model, coefficients[SLOPE], field)
    size = math.exp(coefficients[LOG_SIZE])
    for a in range(model.n_samples):
        b = model.n_samples + a
        total = by_a = by_b = by_size = 0.0
        for row in range(len(tissue)):
            if tissue[row, 0] == 0:
                continue
            active = logistic(coefficients[a] + tissue[row, 1])[0]
            log_mean = coefficients[b] + tissue[row, 2]
            odds_share, softplus = logistic(log_mean - coefficients[LOG_SIZE])
            positive = -math.expm1(-size * softplus)
            mean = tissue[row, 0] * active * math.exp(log_mean) / positive
            zero_odds = (1 - positive) / positive
            total += mean
            by_a += mean * (1 - active)
            by_b += mean * (1 - zero_odds * size * odds_share)
            by_size -= mean * zero_odds * size * (softplus - odds_share)
        effect[a] = math.log(total)
        gradient[a, a], gradient[a, b], gradient[a, LOG_SIZE] = by_a / total, by_b / total, by_size / total


@kernel
def _pooled_tissue(model: Model, slope: float, field: Floats) -> Floats:
    """All cells in a few bins of like expression: each bin's share, and its offsets in the two parts."""
    patches = model.patches
    low, high = np.inf, -np.inf
    for patch in range(len(patches.node)):
        for knot in range(N_KNOTS):
            if patches.cells[patch, knot] > 1e-6:
                offset = field[patches.node[patch]] + patches.log_depth[patch, knot]
                low, high = min(low, offset), max(high, offset)

    tissue, n_cells = np.zeros((N_TISSUE_BINS, 3)), 0.0
    for patch in range(len(patches.node)):
        for knot in range(N_KNOTS):
            cells, log_depth = patches.cells[patch, knot], patches.log_depth[patch, knot]
            if cells > 1e-6:
                value = field[patches.node[patch]]
                row = int(N_TISSUE_BINS * (value + log_depth - low) / (high - low + 1e-6))
                tissue[row, 0] += cells
                tissue[row, 1] += cells * (value + slope * model.depth_in_activation * log_depth)
                tissue[row, 2] += cells * (value + log_depth)
                n_cells += cells
    for row in range(N_TISSUE_BINS):
        if tissue[row, 0] > 0:
            tissue[row, 1] /= tissue[row, 0]
            tissue[row, 2] /= tissue[row, 0]
            tissue[row, 0] /= n_cells
    return tissue
