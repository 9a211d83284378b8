"""Generalised least squares of each gene's sample effects on the design, at every point of a grid of variances.

The effects have covariance ``V + s2 * (diag(relative) + ratio * same_subject)``. V is what the cells leave uncertain,
s2 is the variance between samples, and ratio is needed only when a subject gives several samples.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from ..compute import blocks
from ..types import Bools, Floats, Ints
from .independent import fit_independent

LOG_VARIANCE_RANGE = (-12.0, 4.5)
PAIRED_RATIOS = (0.0, 0.5, 2.0, 8.0, 32.0, 128.0)
MAX_BLOCK_ELEMENTS = 2**21


class Design(NamedTuple):
    """A linear model of the samples."""

    #: Samples by coefficients, of full rank.
    matrix: Floats
    #: Contrasts by coefficients.
    contrasts: Floats
    #: One a sample. The samples of a group have the same row of the matrix.
    subject: Ints
    group: Ints

    @property
    def residual_df(self) -> int:
        """Zero when no condition has a replicate."""
        return self.matrix.shape[0] - self.matrix.shape[1]

    @property
    def weights(self) -> Floats:
        """Samples by contrasts: the ordinary least-squares estimator."""
        return (self.contrasts @ np.linalg.pinv(self.matrix)).T

    @property
    def member(self) -> Floats:
        """Samples by groups: 1 where the sample is in the group."""
        return np.eye(self.group.max() + 1)[self.group]

    @property
    def involved(self) -> Bools:
        """Groups by contrasts: which groups a contrast compares."""
        return (self.member.T > 0) @ (np.abs(self.weights) > 1e-9)

    def residuals(self, effects: Floats) -> Floats:
        """Return what the design leaves of each row, by ordinary least squares."""
        return effects - effects @ self.matrix @ np.linalg.pinv(self.matrix)


class GridFit(NamedTuple):
    """Arrays of genes by ratios by variances, and then by contrasts."""

    #: Restricted log-likelihood, up to a constant for each gene.
    log_likelihood: Floats
    estimate: Floats
    variance: Floats


def variance_grid(design: Design) -> tuple[Floats, Floats]:
    """Return the ratios, and log variances spaced finely enough for the design's degrees of freedom."""
    paired = len(np.unique(design.subject)) < len(design.subject) and design.residual_df > 0
    step = min(0.4, 1.5 * np.sqrt(2 / max(design.residual_df, 1)))
    return np.array(PAIRED_RATIOS if paired else [0.0]), np.arange(*LOG_VARIANCE_RANGE, step)


def fit_grid(
    effects: Floats, covariance: np.ndarray, design: Design, relative: Floats, ratios: Floats, log_variances: Floats
) -> GridFit:
    """Fit all genes. ``effects`` is genes by samples, and ``covariance`` has the samples twice, or once if diagonal."""
    n_genes, n_samples = effects.shape
    shape, n_contrasts = (n_genes, len(ratios), len(log_variances)), len(design.contrasts)
    fit = GridFit(np.empty(shape), np.empty((*shape, n_contrasts)), np.empty((*shape, n_contrasts)))
    if covariance.ndim == 2:
        subject = np.unique(design.subject, return_inverse=True)[1]
        y, noise, matrix, contrasts = (np.array(x, np.float64, order="C") for x in (effects, covariance, *design[:2]))
        fit_independent(y, noise, matrix, contrasts, subject, relative, ratios, np.exp(log_variances), *fit)
        return fit

    s2 = np.exp(log_variances)[:, None]
    block_size = max(MAX_BLOCK_ELEMENTS // (n_samples * max(n_samples, len(s2))), 1)

    for index, ratio in enumerate(ratios):
        structure = np.diag(relative) + ratio * np.equal.outer(design.subject, design.subject)
        # Split the effects into an estimate and residuals that are white, and independent of it, under `structure`.
        basis = null_space(design.matrix.T)
        scales, axes = np.linalg.eigh(basis.T @ structure @ basis)
        basis = basis @ axes / np.sqrt(scales)
        weights = design.weights - basis @ (basis.T @ structure @ design.weights)
        between = np.diag(weights.T @ structure @ weights)

        for genes in blocks(n_genes, block_size):
            # One rotation a gene makes the residuals independent under V too, and so at every s2.
            spread, rotation = np.linalg.eigh(basis.T @ covariance[genes] @ basis)
            residual = (effects[genes] @ basis)[:, None] @ rotation
            pushed = covariance[genes] @ weights
            shared = rotation.mT @ (basis.T @ pushed)
            precision = 1 / (np.maximum(spread, 0)[:, None] + s2)
            deviance = (precision * residual**2 - np.log(precision)).sum(axis=2) + np.log(scales).sum()
            within = (weights * pushed).sum(axis=1)[:, None] - precision @ shared**2
            fit.log_likelihood[genes, index] = -deviance / 2
            fit.estimate[genes, index] = (effects[genes] @ weights)[:, None] - (precision * residual) @ shared
            fit.variance[genes, index] = np.maximum(within, 0) + s2 * between
    return fit
