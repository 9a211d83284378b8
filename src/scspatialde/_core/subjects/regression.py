"""Generalised least squares of each gene's sample effects on the design, at every point of a grid of variances.

A sample's effect has the variance ``noise + s2 * relative``: what its cells leave uncertain, and what samples differ
by. The samples of one subject also share a level and, if they are many, responses. Their variances are ratios to s2.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from ..types import Bools, Floats, Ints
from .elimination import fit_genes

LOG_VARIANCE_RANGE = (-12.0, 4.5)
PAIRED_RATIOS = (0.0, 0.5, 2.0, 8.0, 32.0, 128.0)
RESPONSE_RATIOS = (0.0, 1.0, 4.0, 16.0, 64.0)
#: A sample is on a side of a contrast if it has this share of the largest weight there.
MIN_SIDE_WEIGHT = 0.1


class Design(NamedTuple):
    """A linear model of the samples."""

    #: Samples by coefficients, of full rank.
    matrix: Floats
    #: Contrasts by coefficients.
    contrasts: Floats
    #: One a sample. The groups are what is compared, such as each condition at each time; their variances may differ.
    subject: Ints
    group: Ints
    #: What each subject may respond to in its own way: a column for a slope, or indicators for a set of levels.
    responses: tuple[Floats, ...] = ()

    @property
    def residual_df(self) -> int:
        """Zero when no condition has a replicate."""
        return self.matrix.shape[0] - self.matrix.shape[1]

    @property
    def between_df(self) -> int:
        """The part of ``residual_df`` that lies between subjects."""
        with_subjects = np.hstack([self.matrix, np.equal.outer(self.subject, np.unique(self.subject))])
        return int(np.linalg.matrix_rank(with_subjects, rtol=1e-9)) - self.matrix.shape[1]

    @property
    def weights(self) -> Floats:
        """Samples by contrasts: the ordinary least-squares estimator."""
        return (self.contrasts @ np.linalg.pinv(self.matrix)).T

    @property
    def member(self) -> Floats:
        """Samples by groups: 1 where the sample is in the group."""
        return np.eye(self.group.max() + 1)[self.group]

    @property
    def sides(self) -> tuple[Bools, Bools]:
        """Samples by contrasts: those that count against a contrast, and those that count for it."""
        below, above = (side > MIN_SIDE_WEIGHT * side.max(axis=0) for side in (-self.weights, self.weights))
        return below, above

    @property
    def involved(self) -> Bools:
        """Groups by contrasts: which groups a contrast compares."""
        return (self.member.T > 0) @ np.logical_or(*self.sides)

    def residuals(self, effects: Floats) -> Floats:
        """Return what the design leaves of each row, by ordinary least squares."""
        return effects - effects @ self.matrix @ np.linalg.pinv(self.matrix)


class GridFit(NamedTuple):
    """Arrays of genes by ratios, then by contrasts, and last by variances."""

    #: Restricted log-likelihood, up to a constant for each gene.
    log_likelihood: Floats
    estimate: Floats
    variance: Floats


def variance_grid(design: Design) -> tuple[Floats, Floats]:
    """Return rows of ratios for the level and the responses, and log variances spaced finely enough for the design."""
    paired = len(np.unique(design.subject)) < len(design.subject) and design.between_df > 0
    ratios = product(PAIRED_RATIOS if paired else [0.0], RESPONSE_RATIOS if paired and design.responses else [0.0])
    step = min(0.4, 1.5 * np.sqrt(2 / max(design.residual_df, 1)))
    return np.array(list(ratios)), np.arange(*LOG_VARIANCE_RANGE, step)


def fit_grid(
    effects: Floats, noise: Floats, design: Design, relative: Floats, ratios: Floats, log_variances: Floats
) -> GridFit:
    """Fit all genes. ``effects`` and ``noise`` are genes by samples."""
    shape = len(effects), len(ratios), len(design.contrasts), len(log_variances)
    fit = GridFit(np.empty((*shape[:2], shape[3])), np.empty(shape), np.empty(shape))
    own = np.column_stack([np.ones(len(relative)), *design.responses])
    by_column = ratios[:, np.minimum(np.arange(own.shape[1]), 1)]
    effects, noise, matrix, contrasts, own, by_column = (
        np.array(x, np.float64, order="C") for x in (effects, noise, design.matrix, design.contrasts, own, by_column)
    )
    labels, subject = np.unique(design.subject, return_inverse=True)
    fit_genes(
        effects, noise, matrix, contrasts, own, by_column, subject, len(labels), relative, np.exp(log_variances), *fit
    )
    return fit
