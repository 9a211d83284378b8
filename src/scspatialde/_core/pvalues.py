"""Forming, joining and adjusting p-values. NaN stands for "not tested"."""

import numpy as np
from scipy.special import ndtr

from .types import Floats

SMALLEST_P = 1e-300


def normal_pvalues(z: Floats) -> Floats:
    """Two-sided, and never 0."""
    return np.maximum(2 * ndtr(-np.abs(z)), SMALLEST_P)


def cauchy_combination(pvalues: Floats, weights: Floats) -> Floats:
    """Join dependent tests along the first axis, by the rule of Liu and Xie, leaving out those that are NaN."""
    # One p-value of 1 would otherwise cancel any evidence from the others.
    scores = 1 / np.tan(np.pi * np.minimum(pvalues, 0.99))
    total = np.tensordot(weights, ~np.isnan(scores), axes=1)
    mean = np.tensordot(weights, np.nan_to_num(scores), axes=1) / np.where(total > 0, total, np.nan)
    return np.maximum(np.arctan2(1, mean) / np.pi, SMALLEST_P)


def adjust(pvalues: Floats) -> Floats:
    """Benjamini-Hochberg over the tested genes."""
    from scipy.stats import false_discovery_control  # Slow to import.

    adjusted, tested = np.full(pvalues.shape, np.nan), ~np.isnan(pvalues)
    adjusted[tested] = false_discovery_control(pvalues[tested])
    return adjusted
