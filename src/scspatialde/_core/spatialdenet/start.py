"""Rough values from a block's sums: where the fits start, where their priors are centred, and the field's loadings."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from ..counts import indicator
from ..types import Floats
from .knots import GeneSums
from .model import LOG_SIZE, SLOPE, Model

#: The field keeps at least this loading on intensities, so that it is defined where all cells are detected.
MIN_LOADING = 0.05
MAX_ACTIVATION_LOADING = 4.0


class Start(NamedTuple):
    """One row a gene."""

    prior_mean: Floats
    coefficients: Floats
    psi: Floats
    loadings: Floats


def rough_values(model: Model, sums: GeneSums) -> Start:
    """Work from each gene's detection rates and mean counts."""
    patches, n = model.patches, model.n_samples
    by_sample, by_node = indicator(patches.sample, n), indicator(patches.node, len(model.trend))
    cells, depth = patches.cells.sum(axis=1), (patches.cells * np.exp(patches.log_depth)).sum(axis=1)
    detected, counts = (np.maximum(x.sum(axis=2), 0).T for x in (sums.detected, sums.counts))

    detection = (detected.sum(axis=1, keepdims=True) + 0.5) / (cells.sum() + 1)
    rate = (counts.sum(axis=1, keepdims=True) + 0.5) / depth.sum()
    pooled = np.zeros((len(rate), len(model.priors.precision)))
    pooled[:, :n], pooled[:, n : 2 * n], pooled[:, SLOPE] = logit(detection), np.log(rate), 1
    start = pooled.copy()
    start[:, :n] = logit((detected @ by_sample + detection) / (cells @ by_sample + 1))
    start[:, n : 2 * n] = np.log((counts @ by_sample + 0.5) / (depth @ by_sample + 0.5 / rate))
    start[:, LOG_SIZE] = 0.5

    expected = np.exp(start[:, n + patches.sample]) * depth
    psi, loadings = np.log((counts @ by_node + 2) / (expected @ by_node + 2)), np.ones((len(rate), 2))
    if model.lognormal:
        logs = (sums.response - sums.detected * patches.log_depth[:, None]).sum(axis=2).T
        pooled[:, n : 2 * n] = logs.sum(axis=1, keepdims=True) / np.maximum(detected.sum(axis=1, keepdims=True), 1)
        start[:, n : 2 * n] = (logs @ by_sample + pooled[:, n : n + 1]) / (detected @ by_sample + 1)
        if model.priors.centred:
            residual = (
                detected - cells * (detected @ by_sample / (cells @ by_sample))[:, patches.sample],
                logs - detected * start[:, n + patches.sample],
            )
            information = cells * detection * (1 - detection), detected
            loadings = _loadings(np.log((counts + 2) / (expected + 2)), residual, information)
    start[:, : 2 * n] += np.repeat(loadings, n, axis=1) * psi.mean(axis=1, keepdims=True)
    by_component = indicator(model.graph.component, model.graph.n_components)
    psi -= (psi @ by_component / by_component.sum(axis=0))[:, model.graph.component]
    return Start(pooled * model.priors.centred, start, np.ascontiguousarray(psi), loadings)


def _loadings(level: Floats, residuals: tuple[Floats, Floats], weights: tuple[Floats, Floats]) -> Floats:
    """Regress each part on the patches' log means, within samples.

    Normalised counts rise by being detected more often, and a stain by getting brighter. One loading for both would
    leave a difference of regions in one part, and put a false one in the other.
    """
    slopes = []
    for residual, weight in zip(residuals, weights, strict=True):
        centred = level - np.average(level, axis=1, weights=weight + 1e-9, keepdims=True)
        slopes.append((residual * centred).sum(axis=1) / ((weight * centred**2).sum(axis=1) + 1e-3))
    return np.clip(np.column_stack(slopes), [0, MIN_LOADING], [MAX_ACTIVATION_LOADING, 1])
