"""Fit every gene, a block at a time, and keep what the tests need."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cluster import Workers, spread_genes
from ..compute import blocks, kernel, subkernel
from ..counts import MIN_CELLS, indicator
from ..subjects.rates import excess_variance
from ..tiles import Matrix
from ..types import Bools, Floats, Ints
from .effects import fitted_intensities, overall_effects
from .knots import N_KNOTS, GeneSums, Interpolation, sum_genes
from .laplace import Mode, find_mode
from .model import LOG_SIZE, Gene, Model, covariate_effects, total_field
from .start import Start, rough_values

OVERALL, ACTIVATION, COUNT = range(3)
MAX_BLOCK_GENES = 256
MAX_BLOCK_BYTES = 2**26
#: Genes times nodes times samples: a few seconds, so that progress shows and an interrupt is answered.
MAX_BLOCK_WORK = 2**26
#: What does not grow with the samples costs as much as this many do.
OVERHEAD_SAMPLES = 128

#: Genes by nodes; NaN for a gene that was not fitted.
Field = NDArray[np.float32]


class Fits(NamedTuple):
    """One row a gene. Effects are natural logs, or log odds."""

    #: Genes by (overall, activation, count) by samples.
    effects: Floats
    #: Genes by effect by samples by samples.
    covariances: NDArray[np.float32]
    #: Like ``effects``: the part of their variance that is the sample's own, and not that of the field.
    own_variances: Floats
    #: Genes by samples: the log of the factor by which the field and the covariates scale each sample's expression.
    adjustment: Floats
    field_sd: Floats
    tau: Floats
    size: Floats
    #: Genes by samples: the number of cells in which the gene is detected, and the sum of its counts.
    detected: Floats
    counts: Floats
    #: Genes by samples: the squared coefficient of variation of that sum, beyond the Poisson's.
    excess: Floats
    #: The number of cells that inform the count part: those with a count above 1, or with any intensity.
    informative: Floats
    converged: Bools

    @property
    def expressed(self) -> Bools:
        """Genes that had enough detections to be fitted."""
        return self.detected.sum(axis=1) >= MIN_CELLS


def fit_genes(counts: Matrix, spread: Interpolation, model: Model, workers: Workers, label: str) -> tuple[Fits, Field]:
    """Fit all genes of ``counts``."""
    n_genes, n_patches = counts.shape[1], len(model.patches.node)
    size = min(
        MAX_BLOCK_GENES,
        MAX_BLOCK_BYTES // (16 * N_KNOTS * n_patches),
        MAX_BLOCK_WORK // (len(model.trend) * (model.n_samples + OVERHEAD_SAMPLES)),
    )
    # As many blocks for each thread, so that none waits at the end.
    n_blocks = math.ceil(n_genes / max(size, 1) / (slots := workers.slots)) * slots
    gather = partial(sum_genes, counts, spread=spread, n_patches=n_patches, lognormal=model.lognormal)
    parts, columns = blocks(n_genes, math.ceil(n_genes / n_blocks)), list[np.ndarray]()
    # Filled as the blocks come, because joining them would hold the covariances twice.
    for genes, (fits, field) in spread_genes(partial(fit_block, model=model), gather, parts, workers, label):
        columns = columns or [np.empty((n_genes, *each.shape[1:]), each.dtype) for each in (*fits, field)]
        for column, values in zip(columns, (*fits, field), strict=True):
            column[genes] = values
    return Fits._make(columns[:-1]), columns[-1]


def fit_block(sums: GeneSums, model: Model) -> tuple[Fits, Field]:
    """Fit a block of genes. A gene that is not fitted, or fails, keeps ``converged=False``."""
    patches, n_genes, n_samples, n_nodes = model.patches, len(sums.histogram), model.n_samples, len(model.trend)
    by_sample = indicator(patches.sample, n_samples)
    cells, depth = patches.cells.sum(axis=1), (patches.cells * np.exp(patches.log_depth)).sum(axis=1)
    counts = np.maximum(sums.counts.sum(axis=2), 0).T @ by_sample
    fits = Fits(
        effects=np.zeros((n_genes, 3, n_samples)),
        covariances=np.zeros((n_genes, 3, n_samples, n_samples), dtype=np.float32),
        own_variances=np.zeros((n_genes, 3, n_samples)),
        excess=np.zeros((n_genes, n_samples)),
        adjustment=np.zeros((n_genes, n_samples)),
        field_sd=np.zeros(n_genes),
        tau=np.ones(n_genes),
        size=np.ones(n_genes),
        detected=np.abs(np.rint(sums.detected.sum(axis=2).T @ by_sample)),
        counts=counts if model.lognormal else np.rint(counts),
        informative=sums.histogram[:, 0 if model.lognormal else 2 :, 0].sum(axis=1),
        converged=np.zeros(n_genes, dtype=bool),
    )
    field, factor = np.zeros((n_genes, n_nodes)), np.ones((n_genes, len(cells)))
    # Another memory layout would be compiled anew.
    fits = Fits._make(np.ascontiguousarray(column) for column in fits)
    detected, response = (np.ascontiguousarray(x.swapaxes(0, 1)) for x in (sums.detected, sums.response))
    start, chosen = rough_values(model, sums), np.flatnonzero(fits.expressed)
    _fit_each(model, detected, response, sums.histogram, chosen, start, fits, field, factor)

    share = cells @ indicator(patches.node, n_nodes) / cells.sum()
    fits.field_sd[:] = np.sqrt((field - (field * share).sum(axis=1, keepdims=True)) ** 2 @ share)
    # Intensities are in units that leave no excess, and have their adjustment already.
    if not model.lognormal:
        exposure, squares = (factor * depth) @ by_sample, (patches.cells * np.exp(2 * patches.log_depth)).sum(axis=1)
        fits.adjustment[:] = np.log(exposure / (depth @ by_sample))
        in_bin, total = sums.histogram[:, :, 0], sums.histogram[:, :, 1]
        pairs = (total * (total / np.maximum(in_bin, 1) - 1)).sum(axis=1)
        fits.excess[:] = excess_variance(pairs, fits.counts, (factor**2 * squares) @ by_sample / exposure**2)
    for values in (fits.covariances, fits.effects, fits.adjustment):
        fits.converged[:] &= np.isfinite(values).reshape(n_genes, -1).all(axis=1)
    return fits, np.where(fits.converged[:, None], field, np.nan).astype(np.float32)


@kernel
def _fit_each(
    model: Model,
    detected: Floats,
    response: Floats,
    histogram: Floats,
    chosen: Ints,
    start: Start,
    fits: Fits,
    fields: Floats,
    factor: Floats,
) -> None:
    """Fill ``fits``, the fields, and the ``factor`` by which the field and the covariates scale each patch."""
    n, patches = model.n_samples, model.patches
    depth = np.zeros(n)
    for patch, sample in enumerate(patches.sample):
        for knot in range(N_KNOTS):
            depth[sample] += patches.cells[patch, knot] * math.exp(patches.log_depth[patch, knot])

    for index in chosen:
        gene = Gene(detected[index], response[index], histogram[index], start.prior_mean[index], start.loadings[index])
        mode = find_mode(model, gene, start.coefficients[index], start.psi[index])
        if not mode.converged:
            continue
        fits.converged[index], fits.tau[index] = True, mode.tau
        fits.size[index] = math.exp(mode.coefficients[LOG_SIZE])
        field, by_covariates = (
            total_field(model, mode.coefficients, mode.psi),
            covariate_effects(model, mode.coefficients),
        )
        for node in range(len(field)):
            fields[index, node] = field[node]
        offsets = np.zeros(by_covariates.shape)
        for patch, node in enumerate(patches.node):
            for part in range(2):
                offsets[patch, part] = by_covariates[patch, part] + gene.loadings[part] * field[node]

        gradient = np.zeros((n, 3))
        overall_effects(model, mode.coefficients, offsets, fits.effects[index, OVERALL], gradient)
        _keep_effects(mode, gradient, fits.effects[index], fits.own_variances[index], fits.covariances[index])
        for patch, a in enumerate(patches.sample):
            covariates = gradient[a, 0] * by_covariates[patch, 0] + gradient[a, 1] * by_covariates[patch, 1]
            factor[index, patch] = math.exp(field[patches.node[patch]] + covariates)
        if model.lognormal:
            for a, total in enumerate(fitted_intensities(model, mode.coefficients, offsets)):
                fits.adjustment[index, a] = math.log(total / depth[a]) - fits.effects[index, OVERALL, a]


@subkernel
def _keep_effects(mode: Mode, gradient: Floats, effects: Floats, own: Floats, covariances: np.ndarray) -> None:
    """Fill one gene's rows of ``Fits``. ``gradient`` is that of the overall effects."""
    n, covariance = len(gradient), mode.covariance
    with_overall = np.zeros(len(covariance))
    for row in range(n):
        by_a, by_b, by_size = gradient[row, 0], gradient[row, 1], gradient[row, 2]
        for column in range(len(covariance)):
            by_intercepts = by_a * covariance[row, column] + by_b * covariance[n + row, column]
            with_overall[column] = by_intercepts + by_size * covariance[LOG_SIZE, column]
        own_a, own_b = mode.own_variance[row], mode.own_variance[n + row]
        own[ACTIVATION, row], own[COUNT, row] = own_a, own_b
        own[OVERALL, row] = by_a**2 * own_a + by_b**2 * own_b
        effects[ACTIVATION, row], effects[COUNT, row] = mode.coefficients[row], mode.coefficients[n + row]
        for column in range(n):
            by_intercepts = gradient[column, 0] * with_overall[column] + gradient[column, 1] * with_overall[n + column]
            covariances[OVERALL, row, column] = by_intercepts + gradient[column, 2] * with_overall[LOG_SIZE]
            covariances[ACTIVATION, row, column] = covariance[row, column]
            covariances[COUNT, row, column] = covariance[n + row, n + column]
