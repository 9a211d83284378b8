"""Learn from all genes how a subject's samples vary together, so that each gene needs only one variance for it."""

import numpy as np
from scipy.optimize import lsq_linear

from ..counts import members
from ..types import Floats
from .regression import Design

#: Each kind of response has at least this share of the samples' own variance, which can hide so small a one.
MIN_SHARE = 0.02


def weigh_responses(effects: Floats, design: Design) -> Design:
    """Join the design's responses into one, by the variances that the products of all genes' residuals show.

    Each slope is measured from where subjects differ least. Anywhere else, those that drift apart from a common start
    have levels and slopes that are correlated.
    """
    if not design.responses:
        return design
    residuals = design.residuals(effects)
    size = (residuals**2).mean(axis=1)
    first, second = np.nonzero(np.equal.outer(design.subject, design.subject))
    products = ((residuals.T / (size + np.median(size) + 1e-12)) @ residuals)[first, second]

    blocks = list(design.responses)
    slopes = [number for number, block in enumerate(blocks) if block.shape[1] == 1]
    variances = [*(np.vecdot(block[first], block[second]) for block in blocks), np.ones(len(first)), first == second]
    covariances = [blocks[number][first, 0] + blocks[number][second, 0] for number in slopes]
    lowest = np.repeat([0, -np.inf], [len(variances), len(covariances)])
    found = lsq_linear(np.column_stack(variances + covariances), products, (lowest, np.inf), method="bvls").x
    for number, covariance in zip(slopes, found[len(variances) :], strict=True):
        if found[number] > 0:
            blocks[number] = blocks[number] + np.clip(
                covariance / found[number], -blocks[number].max(), -blocks[number].min()
            )

    shares = found[: len(blocks)] + MIN_SHARE * found[len(variances) - 1] + 1e-12
    joined = np.hstack([block * np.sqrt(share) for block, share in zip(blocks, shares / shares.sum(), strict=True)])
    return design._replace(responses=(_fewest_columns(joined, members(design.subject)),))


def _fewest_columns(columns: Floats, subjects: list[np.ndarray]) -> Floats:
    """Return columns that give each subject the same covariance."""
    fewest = np.zeros_like(columns)
    for rows in subjects:
        axes, lengths, _ = np.linalg.svd(columns[rows], full_matrices=False)
        fewest[rows, : len(lengths)] = axes * np.where(lengths > 1e-9, lengths, 0)
    return fewest[:, fewest.any(axis=0)]
