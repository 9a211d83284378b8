"""What each sample says about each effect, in a form that stays sound when it has few cells or counts."""

from typing import NamedTuple

import numpy as np

from ..compute import blocks
from ..subjects.rates import Rates
from ..subjects.regression import Design
from ..types import Bools, Floats
from .fit import ACTIVATION, OVERALL, Fits

#: With fewer counts, a sample's two parts are mostly prior, and its counts are used as they are.
MIN_COUNTS = 10
#: A sample informs a part if it is expected to have this many cells of each kind that the part tells apart.
MIN_EVENTS = 10
#: The variance that takes a sample out of a test.
UNINFORMED = 100.0
MAX_BLOCK_ELEMENTS = 2**20


class Fitted(NamedTuple):
    """All that the tests need of the fit to one set of cells."""

    fits: Fits
    #: For each sample: its number of cells, and the sum of their size factors.
    cells: Floats
    depth: Floats
    #: Nodes by samples: the share of each sample's cells in each node.
    shares: Floats
    #: Nodes by features.
    features: Floats
    nodes_per_section: float
    lognormal: bool

    def of_genes(self, genes: Bools) -> Fitted:
        """Keep some genes."""
        return self if genes.all() else self._replace(fits=Fits._make(column[genes] for column in self.fits))

    def of_samples(self, kept: Bools) -> Fitted:
        """Keep some samples. The field remains that of all."""
        fits = Fits._make(column if column.ndim == 1 else column[..., kept] for column in self.fits)
        fits = fits._replace(covariances=fits.covariances[:, :, kept])
        return self._replace(fits=fits, cells=self.cells[kept], depth=self.depth[kept], shares=self.shares[:, kept])


def log_rates(counts: Floats, depth: Floats) -> Floats:
    """Log of each sample's summed counts over its depth, with half a count added to a sample of average depth."""
    return np.log(counts / depth + 0.5 / depth.mean())


def summed_rates(fitted: Fitted) -> Rates:
    """Return counts over depth, as in pseudobulk."""
    counts = fitted.fits.counts
    return Rates(counts, np.broadcast_to(fitted.depth, counts.shape), fitted.fits.excess, np.ones_like(counts))


def adjusted_rates(fitted: Fitted) -> Rates:
    """Return the overall effects as counts per unit of depth in the pooled tissue."""
    fits, total = fitted.fits, fitted.depth.sum()
    # The mean of intensities is the observed one, as the law of their logs is too rough a guide to it.
    enough, counts = (fits.counts >= MIN_COUNTS) & (not fitted.lognormal), np.maximum(fits.counts, 1)
    by_model = counts / np.exp(fits.effects[:, OVERALL]) * total / fitted.cells.sum()
    by_field = fitted.depth * np.exp(fits.adjustment)
    by_field *= total / by_field.sum(axis=1, keepdims=True)
    scale = np.where(enough, fits.own_variances[:, OVERALL] / (1 / counts + fits.excess), 1.0)
    return Rates(fits.counts, np.where(enough, by_model, by_field), fits.excess, scale)


def field_errors(fits: Fits, effect: int, design: Design) -> tuple[Floats, Floats]:
    """Return the variance that the uncertain field adds to each sample's effect, and what more it adds to a contrast.

    The first is the part that shows in the residuals. Errors that the samples of an arm share are in the second.
    """
    weights, residuals = design.weights, design.residuals(np.eye(len(design.matrix)))
    own, freedom = fits.own_variances[:, effect], np.diag(residuals)
    by_sample, by_contrast = np.empty(own.shape), np.empty((len(own), weights.shape[1]))
    for genes in blocks(len(own), max(MAX_BLOCK_ELEMENTS // residuals.size, 1)):
        covariance = fits.covariances[genes, effect].astype(np.float64)
        by_sample[genes] = np.vecdot(residuals @ covariance, residuals) - own[genes] @ residuals**2
        by_contrast[genes] = np.vecdot(weights.T @ covariance, weights.T) - own[genes] @ weights**2
    by_sample = np.maximum(by_sample, 0) / np.maximum(freedom, 1e-6)
    return by_sample, np.maximum(by_contrast - by_sample @ weights**2, 0)


def part_evidence(fitted: Fitted, design: Design, part: int) -> tuple[Floats, Floats, Floats, Bools]:
    """Return one part's effects and own variances, and by genes and contrasts their small-sample bias and testability.

    Samples are left out by what the pooled gene leads one to expect of them, since their own counts would bias that.
    """
    fits, by_depth, by_cells = fitted.fits, fitted.depth / fitted.depth.sum(), fitted.cells / fitted.cells.sum()
    if part == ACTIVATION:
        detected = fits.detected.sum(axis=1)
        events = np.minimum(np.outer(detected, by_depth), np.outer(fitted.cells.sum() - detected, by_cells))
    else:
        events = np.outer(fits.informative, np.minimum(by_depth, by_cells))
    informed = events >= MIN_EVENTS

    member = design.member
    n_informed = informed @ member
    lacking = n_informed < np.minimum(member.sum(axis=0), 2)
    # A log from k events is off by about 1 / 2k, in all samples alike.
    group_bias = np.where(informed, 0.5 / np.maximum(events, 1), 0) @ member / np.maximum(n_informed, 1)
    bias = group_bias @ member.T @ design.weights

    effects = fits.effects[:, part]
    typical = (effects * informed).sum(axis=1, keepdims=True) / np.maximum(informed.sum(axis=1, keepdims=True), 1)
    variance = fits.own_variances[:, part] + np.where(informed, 0.0, UNINFORMED)
    return np.where(informed, effects, typical), variance, bias, ~(lacking @ design.involved)
