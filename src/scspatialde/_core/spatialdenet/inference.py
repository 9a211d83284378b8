"""From the genes' fits to tests of the overall, activation, count and unadjusted effects."""

from typing import NamedTuple

import numpy as np

from ..pvalues import cauchy_combination
from ..subjects.composition import sample_offsets
from ..subjects.inference import Contrasts, compare_cells, compare_subjects
from ..subjects.regression import Design
from ..types import Bools, Floats
from .fit import ACTIVATION, COUNT, MIN_CELLS, OVERALL, Fits

CAUCHY_WEIGHTS = np.array([0.6, 0.2, 0.2])
#: The most by which the field's adjustment is scaled up, as a share of it.
MAX_LEFTOVER = 0.3
#: Standard deviation of the error of the adjustment, as a share of it, with and without replicates to correct it.
LEFTOVER_SD, UNREPLICATED_LEFTOVER_SD = 0.1, 0.2
#: Standard deviation of the error of extrapolating over a tissue gap of 1, as a share of the field's.
EXTRAPOLATION_SD = 0.5
#: On a small panel the network cannot tell tissue from a gene's own change. The error is this over the number of genes,
#: as a share of the field's standard deviation.
SMALL_PANEL_SD = 4.0
#: Real detection is not exactly logistic in depth and field. Where the arms differ in either, that biases the two parts
#: in opposite ways, by about this share of the difference, and cancels in the overall effect.
PART_BIAS_SD = 0.1


class Depths(NamedTuple):
    """For each sample: its number of cells, and the sums of their size factors and of the squares of those."""

    cells: Floats
    total: Floats
    squares: Floats


class Tests(NamedTuple):
    """All genes by contrasts, with NaN where there is no test."""

    #: The effect that is reported as the fold change.
    primary: Contrasts
    activation_part: Contrasts
    count_part: Contrasts
    unadjusted: Contrasts
    pval: Floats


def subject_tests(fits: Fits, depths: Depths, design: Design, gaps: Floats, *, correct_composition: bool) -> Tests:
    """Test with subjects as the replicates. ``gaps`` has each contrast's tissue gap."""
    # Subjects differ more in genes that differ more within the tissue.
    covariates = np.log([(fits.counts.sum(axis=1) + 0.5) / depths.total.sum(), fits.field_sd + 0.02]).T
    adjustment = fits.adjustment - fits.adjustment.mean(axis=1, keepdims=True)
    if correct_composition and fits.converged.any():
        adjustment -= np.median(adjustment[fits.converged], axis=0)
    leftover_sd = LEFTOVER_SD if design.residual_df > 0 else UNREPLICATED_LEFTOVER_SD
    shift, depth_shift = adjustment @ design.weights, np.log(depths.total / depths.cells) @ design.weights
    mismatch = (EXTRAPOLATION_SD * gaps) ** 2 + (SMALL_PANEL_SD / max(int(fits.converged.sum()), 1)) ** 2
    doubt = (leftover_sd * shift) ** 2 + np.outer(fits.field_sd**2, mismatch)
    part_doubt = doubt + PART_BIAS_SD**2 * (shift**2 + depth_shift**2)

    def compare(effects: Floats, covariance: np.ndarray, genes: Bools, shared_error: Floats | None) -> Contrasts:
        if not genes.any():
            return _no_contrasts(len(genes), design)
        effects, covariance = effects[genes], covariance[genes]
        if shared_error is not None:
            effects = effects - leftover_share(effects, covariance, adjustment[genes], design) * adjustment[genes]
        found = compare_subjects(
            effects,
            covariance,
            design,
            covariates=covariates[genes],
            extra_variance=0.0 if shared_error is None else shared_error[genes],
            correct_composition=correct_composition,
        )
        return _expand(found, genes, design)

    informed = _informed(fits, depths)
    parts = [
        compare(fits.effects[:, part], fits.covariances[:, part], informed[part], error)
        for part, error in [(OVERALL, doubt), (ACTIVATION, part_doubt), (COUNT, part_doubt)]
    ]
    unadjusted = compare(*_unadjusted(fits, depths), fits.converged, None)
    pval = cauchy_combination(np.array([part.pval for part in parts]), CAUCHY_WEIGHTS)
    return Tests(parts[OVERALL], parts[ACTIVATION], parts[COUNT], unadjusted, pval)


def published_tests(fits: Fits, depths: Depths, design: Design) -> Tests:
    """Test as the paper does, with cells as the replicates and the count effect as the result."""

    def compare(effects: Floats, covariance: np.ndarray) -> Contrasts:
        genes = fits.converged
        return _expand(compare_cells(effects[genes], covariance[genes], design), genes, design)

    activation, count = (compare(fits.effects[:, part], fits.covariances[:, part]) for part in (ACTIVATION, COUNT))
    return Tests(count, activation, count, compare(*_unadjusted(fits, depths)), count.pval)


def leftover_share(effects: Floats, covariance: np.ndarray, adjustment: Floats, design: Design) -> float:
    """Estimate how much of the field's adjustment is still in the effects.

    This is the slope of the one on the other among replicates, where the condition cannot bias it.
    """
    residual, regressor = (design.residuals(x) for x in (effects - sample_offsets(effects, covariance), adjustment))
    noise = np.einsum("gij,ij->g", covariance, design.residuals(np.eye(effects.shape[1])))
    share = 0.0
    for _ in range(3 if design.residual_df > 0 else 0):
        misfit = ((residual - share * regressor) ** 2).sum(axis=1)
        weight = 1 / (noise + misfit + np.median(misfit) + 1e-12)
        share = weight @ (residual * regressor).sum(axis=1) / (weight @ (regressor**2).sum(axis=1) + 1e-12)
    return float(np.clip(share, 0, MAX_LEFTOVER))


def log_rates(counts: Floats, depth: Floats) -> Floats:
    """Log of each sample's summed counts over its depth, with half a count added to a sample of average depth."""
    return np.log(counts / depth + 0.5 / depth.mean())


def _unadjusted(fits: Fits, depths: Depths) -> tuple[Floats, np.ndarray]:
    """Pseudobulk effects, which ignore the field, with their negative binomial variance."""
    effects = log_rates(fits.counts, depths.total)
    variance = 1 / (np.exp(effects) * depths.total) + np.outer(1 / fits.size, depths.squares / depths.total**2)
    return effects, variance.astype(np.float32)[:, :, None] * np.eye(len(depths.total), dtype=np.float32)


def _informed(fits: Fits, depths: Depths) -> Bools:
    """Effects by genes. A gene that is always detected, or never above 1, informs one part only."""
    n_zeros = depths.cells.sum() - fits.detected.sum(axis=1)
    return fits.converged & np.array([fits.converged, n_zeros >= MIN_CELLS, fits.above_one >= MIN_CELLS])


def _no_contrasts(n_genes: int, design: Design) -> Contrasts:
    widths = [len(design.contrasts)] * (len(Contrasts._fields) - 1) + [len(design.matrix)]
    return Contrasts(*(np.full((n_genes, width), np.nan) for width in widths))


def _expand(found: Contrasts, genes: Bools, design: Design) -> Contrasts:
    everything = _no_contrasts(len(genes), design)
    for target, values in zip(everything, found, strict=True):
        target[genes] = values
    return everything
