"""From the genes' fits to tests of the overall, activation, count and unadjusted effects."""

from typing import NamedTuple

import numpy as np

from ..pvalues import cauchy_combination
from ..subjects.composition import TYPICAL_VARIANCE, sample_offsets, sampling_noise
from ..subjects.groups import replicated_groups
from ..subjects.inference import Contrasts, compare_cells, compare_subjects, expand, no_contrasts
from ..subjects.rates import compare_rates, working_effects
from ..subjects.regression import Design
from ..types import Bools, Floats
from .evidence import Depths, add_diagonal, adjusted_rates, part_evidence, summed_rates
from .fit import ACTIVATION, COUNT, OVERALL, Fits

CAUCHY_WEIGHTS = np.array([0.6, 0.2, 0.2])
#: The most by which the field's adjustment is scaled up, as a share of it.
MAX_LEFTOVER = 0.3
#: Standard deviation of the error of the adjustment, as a share of it, with and without replicates to correct it.
LEFTOVER_SD, UNREPLICATED_LEFTOVER_SD = 0.1, 0.2
#: Coarse nodes blur the regions. That share is then at least this over the number of nodes in a section.
COARSE_LEFTOVER_SD = 3.6
#: Standard deviation of the error of extrapolating over a tissue gap of 1, as a share of the field's.
EXTRAPOLATION_SD = 0.5
#: On a small panel the network cannot tell tissue from a gene's own change. The error is this over the number of genes,
#: as a share of the field's standard deviation.
SMALL_PANEL_SD = 4.0
#: Real detection is not exactly logistic in depth and field. Where the arms differ in either, that biases the two parts
#: in opposite ways, by about this share of the difference, and cancels in the overall effect.
PART_BIAS_SD = 0.1


class Tests(NamedTuple):
    """All genes by contrasts, with NaN where there is no test."""

    #: The effect that is reported as the fold change.
    primary: Contrasts
    activation_part: Contrasts
    count_part: Contrasts
    unadjusted: Contrasts
    pval: Floats
    #: For each contrast: whether both of its conditions have replicates.
    replicated: Bools


def subject_tests(
    fits: Fits, depths: Depths, design: Design, gaps: Floats, *, nodes_per_section: float, correct_composition: bool
) -> Tests:
    """Test with subjects as the replicates. ``gaps`` has each contrast's tissue gap."""
    genes = fits.converged
    if not genes.any():
        nothing = no_contrasts(len(genes), design)
        return Tests(nothing, nothing, nothing, nothing, nothing.pval, np.zeros(len(gaps), dtype=bool))
    fits = fits if genes.all() else Fits._make(column[genes] for column in fits)
    unadjusted_rates = summed_rates(fits, depths)
    replicated = replicated_groups(working_effects(unadjusted_rates, design.group, TYPICAL_VARIANCE)[1], design)
    # Subjects differ more in genes that differ more within the tissue.
    covariates = np.log([(fits.counts.sum(axis=1) + 0.5) / depths.total.sum(), fits.field_sd + 0.02]).T

    adjustment = fits.adjustment - fits.adjustment.mean(axis=1, keepdims=True)
    adjustment -= correct_composition * np.median(adjustment, axis=0)
    shift, depth_shift = adjustment @ design.weights, np.log(depths.total / depths.cells) @ design.weights
    mismatch = (EXTRAPOLATION_SD * gaps) ** 2 + (SMALL_PANEL_SD / len(shift)) ** 2
    leftover_sd = LEFTOVER_SD if replicated.any() else UNREPLICATED_LEFTOVER_SD
    leftover_sd = max(leftover_sd, COARSE_LEFTOVER_SD / nodes_per_section)
    doubt = (leftover_sd * shift) ** 2 + np.outer(fits.field_sd**2, mismatch)
    part_doubt = doubt + PART_BIAS_SD**2 * (shift**2 + depth_shift**2)

    def compare(
        effects: Floats, covariance: np.ndarray, chosen: Bools | slice, error: Floats | None, intervals: bool = False
    ) -> Contrasts:
        effects, covariance = effects[chosen], covariance[chosen]
        if error is not None and replicated.any():
            effects = effects - leftover_share(effects, covariance, adjustment[chosen], design) * adjustment[chosen]
        return compare_subjects(
            effects,
            covariance,
            design,
            replicated=replicated,
            covariates=covariates[chosen],
            extra_variance=0.0 if error is None else error[chosen],
            correct_composition=correct_composition,
            intervals=intervals,
        )

    def compare_part(part: int) -> Contrasts:
        effects, covariance, bias, testable = part_evidence(fits, depths, design, part)
        chosen = testable.sum(axis=1) > 0
        if not chosen.any():
            return no_contrasts(len(chosen), design)
        found = expand(compare(effects, covariance, chosen, part_doubt + bias**2), chosen, design)
        for values in found[:-1]:
            values[~testable] = np.nan
        return found

    rates, shared = adjusted_rates(fits, depths)
    everyone = slice(None)
    overall = compare_rates(
        rates, design, lambda y, v, final: compare(y, add_diagonal(shared, v), everyone, doubt, final)
    )
    unadjusted = compare_rates(unadjusted_rates, design, lambda y, v, _: compare(y, v, everyone, None))
    effects = [
        expand(each, genes, design) for each in (overall, compare_part(ACTIVATION), compare_part(COUNT), unadjusted)
    ]
    pval = cauchy_combination(np.array([each.pval for each in effects[:3]]), CAUCHY_WEIGHTS)
    return Tests(effects[0], effects[1], effects[2], effects[3], pval, ~(~replicated @ design.involved))


def published_tests(fits: Fits, depths: Depths, design: Design) -> Tests:
    """Test as the paper does, with cells as the replicates and the count effect as the result."""

    def compare(effects: Floats, covariance: np.ndarray) -> Contrasts:
        genes = fits.converged
        return expand(compare_cells(effects[genes], covariance[genes], design), genes, design)

    activation, count = (compare(fits.effects[:, part], fits.covariances[:, part]) for part in (ACTIVATION, COUNT))
    effects, variance = working_effects(summed_rates(fits, depths), design.group, 0.0)
    unadjusted = compare(effects, add_diagonal(np.zeros_like(fits.covariances[:, OVERALL]), variance))
    return Tests(count, activation, count, unadjusted, count.pval, np.ones(len(design.contrasts), dtype=bool))


def leftover_share(effects: Floats, covariance: np.ndarray, adjustment: Floats, design: Design) -> float:
    """Estimate how much of the field's adjustment is still in the effects.

    This is the slope of the one on the other among replicates, where the condition cannot bias it.
    """
    noise = sampling_noise(covariance)
    residual, regressor = (design.residuals(x) for x in (effects - sample_offsets(effects, noise), adjustment))
    share = 0.0
    for _ in range(3):
        misfit = ((residual - share * regressor) ** 2).sum(axis=1)
        weight = 1 / (noise.sum(axis=1) + misfit + np.median(misfit))
        share = float(weight @ (residual * regressor).sum(axis=1) / (weight @ (regressor**2).sum(axis=1) + 1e-12))
    return float(np.clip(share, 0, MAX_LEFTOVER))
