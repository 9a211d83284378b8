"""Fit every gene, a block at a time, and keep what the tests need."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import logit

from ..compute import blocks, kernel, map_genes
from ..counts import MIN_CELLS
from ..subjects.rates import excess_variance
from ..types import Bools, Floats, Ints
from .effects import overall_effects
from .knots import N_KNOTS, GeneSums, Interpolation, sum_genes
from .laplace import find_mode
from .model import LOG_SIZE, SLOPE, Gene, Model, total_field

OVERALL, ACTIVATION, COUNT = range(3)
MAX_BLOCK_GENES = 256
MAX_BLOCK_BYTES = 2**26
#: Genes times nodes times coefficients: a few seconds, so that progress shows and an interrupt is answered.
MAX_BLOCK_WORK = 2**23


class Fits(NamedTuple):
    """One row a gene. Effects are natural logs, or log odds."""

    #: Genes by (overall, activation, count) by samples.
    effects: Floats
    #: Genes by effect by samples by samples.
    covariances: NDArray[np.float32]
    #: Like ``effects``: the part of their variance that is the sample's own, and not that of the field.
    own_variances: Floats
    #: Genes by samples: the log of the factor by which the field scales each sample's expression.
    adjustment: Floats
    #: Genes by nodes.
    field: NDArray[np.float32]
    field_sd: Floats
    tau: Floats
    size: Floats
    #: Genes by samples: the number of cells in which the gene is detected, and the sum of its counts.
    detected: Floats
    counts: Floats
    #: Genes by samples: the squared coefficient of variation of that sum, beyond the Poisson's.
    excess: Floats
    #: The number of cells with a count above 1, which alone inform the count part.
    above_one: Floats
    converged: Bools

    @property
    def expressed(self) -> Bools:
        """Genes that had enough detections to be fitted."""
        return self.detected.sum(axis=1) >= MIN_CELLS


def fit_genes(counts: csr_array, spread: Interpolation, model: Model, n_jobs: int, label: str) -> Fits:
    """Fit all genes of ``counts`` on ``n_jobs`` threads."""
    n_genes, n_patches = counts.shape[1], len(model.patches.node)
    size = min(
        MAX_BLOCK_GENES,
        MAX_BLOCK_BYTES // (16 * N_KNOTS * n_patches),
        MAX_BLOCK_WORK // (len(model.trend) * len(model.priors.precision)),
        math.ceil(n_genes / n_jobs),
    )
    parts = map_genes(
        lambda genes: fit_block(sum_genes(counts, genes, spread, n_patches), model),
        blocks(n_genes, max(size, 1)),
        n_jobs,
        label,
    )
    return Fits(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def fit_block(sums: GeneSums, model: Model) -> Fits:
    """Fit a block of genes. A gene that is not fitted, or fails, keeps ``converged=False``."""
    patches, n_genes, n_samples, n_nodes = model.patches, len(sums.histogram), model.n_samples, len(model.trend)
    by_sample, by_node = _indicator(patches.sample, n_samples), _indicator(patches.node, n_nodes)
    cells, depth = patches.cells.sum(axis=1), (patches.cells * np.exp(patches.log_depth)).sum(axis=1)
    patch_counts = np.maximum(sums.counts.sum(axis=2), 0).T
    fits = Fits(
        effects=np.zeros((n_genes, 3, n_samples)),
        covariances=np.zeros((n_genes, 3, n_samples, n_samples), dtype=np.float32),
        own_variances=np.zeros((n_genes, 3, n_samples)),
        excess=np.zeros((n_genes, n_samples)),
        adjustment=np.zeros((n_genes, n_samples)),
        field=np.zeros((n_genes, n_nodes), dtype=np.float32),
        field_sd=np.zeros(n_genes),
        tau=np.ones(n_genes),
        size=np.ones(n_genes),
        detected=np.abs(np.rint(sums.detected.sum(axis=2).T @ by_sample)),
        counts=np.rint(patch_counts @ by_sample),
        above_one=sums.histogram[:, 2:, 0].sum(axis=1),
        converged=np.zeros(n_genes, dtype=bool),
    )

    prior_mean, start = _rough_coefficients(model, fits, cells @ by_sample, depth @ by_sample)
    expected = np.exp(start[:, n_samples + patches.sample]) * depth
    start_psi = np.log((patch_counts @ by_node + 2) / (expected @ by_node + 2))
    start[:, : 2 * n_samples] += start_psi.mean(axis=1, keepdims=True)
    by_component = _indicator(model.graph.component, model.graph.n_components)
    start_psi -= (start_psi @ by_component / by_component.sum(axis=0))[:, model.graph.component]
    _fit_each(model, sums, np.flatnonzero(fits.expressed), prior_mean, start, np.ascontiguousarray(start_psi), fits)

    field, share = fits.field.astype(np.float64), cells @ by_node / cells.sum()
    fits.field_sd[:] = np.sqrt((field - (field * share).sum(axis=1, keepdims=True)) ** 2 @ share)
    factor = np.exp(field)[:, patches.node]
    exposure = (factor * depth) @ by_sample
    fits.adjustment[:] = np.log(exposure / (depth @ by_sample))
    unevenness = (factor**2 * (patches.cells * np.exp(2 * patches.log_depth)).sum(axis=1)) @ by_sample / exposure**2
    in_bin, total = sums.histogram[:, :, 0], sums.histogram[:, :, 1]
    pairs = (total * (total / np.maximum(in_bin, 1) - 1)).sum(axis=1)
    fits.excess[:] = excess_variance(pairs, fits.counts, unevenness)
    fits.converged[:] &= np.isfinite(fits.covariances).all(axis=(1, 2, 3)) & np.isfinite(fits.effects).all(axis=(1, 2))
    return fits


def _indicator(labels: Ints, n_labels: int) -> csr_array:
    return csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)), shape=(len(labels), n_labels))


def _rough_coefficients(model: Model, fits: Fits, cells: Floats, depth: Floats) -> tuple[Floats, Floats]:
    """Return the prior means and the starting values, from each gene's detection rates and mean counts."""
    n_samples = model.n_samples
    detection = (fits.detected.sum(axis=1, keepdims=True) + 0.5) / (cells.sum() + 1)
    rate = (fits.counts.sum(axis=1, keepdims=True) + 0.5) / depth.sum()
    pooled = np.zeros((len(rate), len(model.priors.precision)))
    pooled[:, :n_samples], pooled[:, n_samples : 2 * n_samples], pooled[:, SLOPE] = logit(detection), np.log(rate), 1
    start = pooled.copy()
    start[:, :n_samples] = logit((fits.detected + detection) / (cells + 1))
    start[:, n_samples : 2 * n_samples] = np.log((fits.counts + 0.5) / (depth + 0.5 / rate))
    start[:, LOG_SIZE] = 0.5
    return pooled * model.priors.centred, start


@kernel
def _fit_each(
    model: Model, sums: GeneSums, chosen: Ints, prior_mean: Floats, start: Floats, start_psi: Floats, fits: Fits
) -> None:
    n = model.n_samples
    for index in chosen:
        gene = Gene(
            sums.detected[:, index].copy(), sums.counts[:, index].copy(), sums.histogram[index], prior_mean[index]
        )
        mode = find_mode(model, gene, start[index], start_psi[index])
        if not mode.converged:
            continue
        fits.converged[index], fits.tau[index] = True, mode.tau
        fits.size[index] = math.exp(mode.coefficients[LOG_SIZE])
        field = total_field(model, mode.coefficients, mode.psi)
        for node in range(len(field)):
            fits.field[index, node] = field[node]

        gradient = np.zeros((n, len(mode.coefficients)))
        overall_effects(model, mode.coefficients, field, fits.effects[index, OVERALL], gradient)
        overall = np.dot(np.dot(gradient, mode.covariance), gradient.T)
        for row in range(n):
            own_a, own_b = mode.own_variance[row], mode.own_variance[n + row]
            fits.own_variances[index, ACTIVATION, row], fits.own_variances[index, COUNT, row] = own_a, own_b
            fits.own_variances[index, OVERALL, row] = (
                gradient[row, row] ** 2 * own_a + gradient[row, n + row] ** 2 * own_b
            )
            fits.effects[index, ACTIVATION, row] = mode.coefficients[row]
            fits.effects[index, COUNT, row] = mode.coefficients[n + row]
            for column in range(n):
                fits.covariances[index, OVERALL, row, column] = overall[row, column]
                fits.covariances[index, ACTIVATION, row, column] = mode.covariance[row, column]
                fits.covariances[index, COUNT, row, column] = mode.covariance[n + row, n + column]
