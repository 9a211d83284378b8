"""From the genes' fits to tests of the overall, activation, count and unadjusted effects."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..compute import in_threads
from ..network.links import foreign_variance, tissue_gap
from ..pvalues import cauchy_combination
from ..subjects.composition import TYPICAL_VARIANCE, best_measured, sample_offsets
from ..subjects.groups import replicated_groups
from ..subjects.inference import Contrasts, compare_alone, compare_cells, compare_subjects, expand, no_contrasts
from ..subjects.rates import Rates, compare_rates, working_effects
from ..subjects.regression import Design
from ..types import Bools, Floats
from .evidence import Fitted, adjusted_rates, field_errors, part_evidence, summed_rates
from .fit import ACTIVATION, COUNT, OVERALL

CAUCHY_WEIGHTS = np.array([0.6, 0.2, 0.2])
#: The most by which the field's adjustment is scaled up, as a share of it.
MAX_LEFTOVER = 0.3
#: Standard deviation of the error of the adjustment, as a share of it, with and without replicates to correct it.
LEFTOVER_SD, UNREPLICATED_LEFTOVER_SD = 0.1, 0.2
#: Coarse nodes blur the regions. That share is then at least this over the number of nodes in a section.
COARSE_LEFTOVER_SD = 3.6
#: Standard deviation of the error of extrapolating over a tissue gap of 1, as a share of the field's.
EXTRAPOLATION_SD = 0.5
#: Regions that never lie side by side, or only inside one node, may differ in ways that no feature shows. As a share of
#: the field's standard deviation, that is at most the first times the ``foreign_variance``, plus the second over the
#: squared number of nodes in a section.
FOREIGN_SD, UNRESOLVED_SD = 3.0, 9.0
#: Below that bound, its size is read from this quantile of the genes' effects, of which this share may be true changes.
UNSEEN_QUANTILE, CHANGED_SHARE = 0.75, 0.1
#: The size is multiplied by this, as a region's few markers differ by far more than a normal law of all genes allows.
MARKER_TAIL = 2.0
#: A lone marker does not show in that quantile, however strong it is. So each effect is also in doubt by a share of
#: itself: this times the bound, up to a limit.
MARKER_SD, MAX_MARKER_SD = 0.1, 0.2
#: A smaller bound is not worth a further pass over the genes.
MIN_BOUND = 0.05
#: On a small panel the network cannot tell tissue from a gene's own change. The error is this over the number of genes,
#: as a share of the field's standard deviation.
SMALL_PANEL_SD = 4.0
#: Real detection is not exactly logistic in depth and field. Where the arms differ in either, that biases the two parts
#: in opposite ways, by about this share of the difference, and cancels in the overall effect.
PART_BIAS_SD = 0.1
#: Normalised values hide their depth. Their parts are biased by this share of the arms' difference in log detection.
HIDDEN_DEPTH_SD = 0.5
#: Where one arm is both dimmer and less detected, faint values are lost in it. That lowers a marker's mean by about
#: this times its share of zeros times the smaller of the two differences.
FAINT_STAIN_SD = 1.0


class Tests(NamedTuple):
    """All genes by contrasts, with NaN where there is no test."""

    #: The effect that is reported as the fold change.
    primary: Contrasts
    activation_part: Contrasts
    count_part: Contrasts
    unadjusted: Contrasts
    #: The unadjusted effect less the primary one.
    mix: Contrasts
    pval: Floats
    #: For each contrast: whether all that it compares has replicates.
    replicated: Bools


class Comparer:
    """Tests of one design with subjects as the replicates, for genes that have all converged."""

    def __init__(self, fitted: Fitted, design: Design, correct_composition: bool, threshold: float = 0.0) -> None:
        self.fitted, self.design, self.correct_composition, self.threshold = (
            fitted,
            design,
            correct_composition,
            threshold,
        )
        fits = fitted.fits
        noise = working_effects(summed_rates(fitted), design.group, TYPICAL_VARIANCE)[1]
        self.replicated = replicated_groups(noise, design)
        # Subjects differ more in genes that differ more within the tissue.
        self.covariates = np.log([(fits.counts.sum(axis=1) + 0.5) / fitted.depth.sum(), fits.field_sd + 0.02]).T

        self.adjustment = fits.adjustment - fits.adjustment.mean(axis=1, keepdims=True)
        self.adjustment -= correct_composition * np.median(self.adjustment, axis=0)
        # The mismatch is that of a difference of two means. A slope has it per unit.
        shift, length = self.adjustment @ design.weights, np.abs(design.weights).sum(axis=0) / 2
        mismatch = (EXTRAPOLATION_SD * tissue_gaps(fitted, design)) ** 2 + (SMALL_PANEL_SD / len(shift)) ** 2
        leftover_sd = LEFTOVER_SD if self.replicated.any() else UNREPLICATED_LEFTOVER_SD
        leftover_sd = max(leftover_sd, COARSE_LEFTOVER_SD / fitted.nodes_per_section)
        self.doubt = (leftover_sd * shift) ** 2 + np.outer(fits.field_sd**2, mismatch * length**2)

        depth_shift = np.log(fitted.depth / fitted.cells) @ design.weights
        part_bias = PART_BIAS_SD * depth_shift
        if fitted.lognormal:
            detection_shift = np.log((fits.detected.sum(axis=0) + 1) / fitted.cells) @ design.weights
            zeros = np.clip(1 - fits.detected.sum(axis=1) / fitted.cells.sum(), 0, 0.99)
            # Depth moves the log odds of a well detected gene the more, as it does for Poisson counts.
            part_bias = HIDDEN_DEPTH_SD * np.outer(-np.log(np.maximum(zeros, 0.1)) / (1 - zeros), detection_shift)
            lost = np.minimum(np.abs(detection_shift), np.abs(depth_shift)) * (detection_shift * depth_shift > 0)
            self.doubt += (FAINT_STAIN_SD * np.outer(zeros, lost)) ** 2
        self.part_doubt = self.doubt + (PART_BIAS_SD * shift) ** 2 + part_bias**2
        # It is read from a test without it.
        self.unseen = np.zeros_like(self.doubt)
        self.unseen = self._unseen_tissue(length)

    def overall(self, rates: Rates, *, intervals: bool = False) -> Contrasts:
        """Test the ``adjusted_rates``."""
        by_sample, by_contrast = field_errors(self.fitted.fits, OVERALL, self.design)

        def compare(effects: Floats, variance: Floats, design: Design, final: bool) -> Contrasts:
            error = (self.doubt + by_contrast)[:, : len(design.contrasts)]
            return self._compare(effects, variance + by_sample, design, error, intervals=final and intervals)

        return compare_rates(rates, self.design, compare)

    def unadjusted(self) -> Contrasts:
        """Test counts over depth."""
        return compare_rates(summed_rates(self.fitted), self.design, lambda y, v, d, _: self._compare(y, v, d, None))

    def part(self, part: int) -> Contrasts:
        """Test the activation or the count part. They say nothing about a threshold on the fold change."""
        effects, variance, bias, testable = part_evidence(self.fitted, self.design, part)
        chosen = testable.sum(axis=1) > 0
        if self.threshold or not chosen.any():
            return no_contrasts(len(chosen), self.design)
        by_sample, by_contrast = field_errors(self.fitted.fits, part, self.design)
        found = self._compare(
            effects, variance + by_sample, self.design, self.part_doubt + bias**2 + by_contrast, chosen
        )
        found = expand(found, chosen, self.design)
        for values in found[:-1]:
            values[~testable] = np.nan
        return found

    def _unseen_tissue(self, length: Floats) -> Floats:
        """Return the variance, genes by contrasts, from differences of tissue that the network cannot have seen.

        The network says how large they can be, and the spread of the effects across genes how large they are.
        """
        fitted, design, field_variance = self.fitted, self.design, self.fitted.fits.field_sd**2
        bound = FOREIGN_SD * foreign_variances(fitted, design) + UNRESOLVED_SD / fitted.nodes_per_section**2
        # A gene that is flat in the regions that were seen may still mark another.
        unit = np.outer(np.maximum(field_variance, field_variance.mean()), length**2)
        if not self.replicated.any() or bound.max() < MIN_BOUND:
            return np.zeros_like(unit)
        effects, noise = working_effects(adjusted_rates(fitted), design.group, TYPICAL_VARIANCE, design.matrix)
        by_sample, by_contrast = field_errors(fitted.fits, OVERALL, design)
        found = self._compare(effects, noise + by_sample, design, self.doubt + by_contrast)
        edge = ndtri((1 + UNSEEN_QUANTILE / (1 - CHANGED_SHARE)) / 2)
        # The multiple of the unit that would bring each gene's z down to that edge.
        needed = ((found.estimate / edge) ** 2 - found.se**2) / (unit + 1e-12)
        spread = np.quantile(needed[best_measured(noise)], UNSEEN_QUANTILE, axis=0)
        as_marker = np.minimum(MARKER_SD * bound, MAX_MARKER_SD) * found.estimate
        return unit * np.clip(MARKER_TAIL**2 * spread, 0, bound**2) + as_marker**2

    def _compare(
        self,
        effects: Floats,
        noise: Floats,
        design: Design,
        error: Floats | None,
        genes: Bools | slice = slice(None),
        intervals: bool = False,
    ) -> Contrasts:
        """Test the effects. They are adjusted ones if they come with an ``error``."""
        effects, noise, adjustment = effects[genes], noise[genes], self.adjustment[genes]
        if error is not None and self.replicated.any():
            effects = effects - leftover_share(effects, noise, adjustment, design) * adjustment
        return compare_subjects(
            effects,
            noise,
            design,
            replicated=self.replicated,
            covariates=self.covariates[genes],
            extra_variance=0.0 if error is None else error[genes],
            widening=0.0 if error is None else self.unseen[genes, : error.shape[1]],
            correct_composition=self.correct_composition,
            intervals=intervals,
            threshold=self.threshold,
        )


def subject_tests(fitted: Fitted, design: Design, correct_composition: bool, threshold: float, n_jobs: int) -> Tests:
    """Test every effect with subjects as the replicates."""
    genes = fitted.fits.converged
    if not genes.any():
        nothing = no_contrasts(len(genes), design)
        return Tests(nothing, nothing, nothing, nothing, nothing, nothing.pval, np.zeros(len(design.contrasts), bool))
    comparer = Comparer(fitted.of_genes(genes), design, correct_composition, threshold)
    tasks: list[Callable[[], Contrasts]] = [
        partial(comparer.overall, adjusted_rates(comparer.fitted), intervals=True),
        comparer.unadjusted,
        *(partial(comparer.part, part) for part in (ACTIVATION, COUNT)),
    ]
    overall, unadjusted, activation, count = in_threads(operator.call, tasks, n_jobs)
    # All genes' adjustments follow the same few shares of regions, so none can lend its variance to another.
    mix = compare_alone(unadjusted.effects - overall.effects, design, comparer.replicated)
    overall, activation, count, unadjusted, mix = (
        expand(each, genes, design) for each in (overall, activation, count, unadjusted, mix)
    )
    pval = primary_pvalues(overall, activation, count)
    return Tests(overall, activation, count, unadjusted, mix, pval, ~(~comparer.replicated @ design.involved))


def primary_pvalues(overall: Contrasts, activation: Contrasts, count: Contrasts) -> Floats:
    """Join the three tests."""
    return cauchy_combination(np.array([overall.pval, activation.pval, count.pval]), CAUCHY_WEIGHTS)


def published_tests(fitted: Fitted, design: Design) -> Tests:
    """Test as the paper does, with cells as the replicates and the count effect as the result.

    The fit has an effect for each group of the design.
    """
    fits, own = fitted.fits, np.arange(design.group.max() + 1)
    by_group = Design(np.eye(len(own)), design.weights.T @ design.member, own, own)

    def compare(effects: Floats, covariance: np.ndarray) -> Contrasts:
        genes = fits.converged
        return expand(compare_cells(effects[genes], covariance[genes], by_group), genes, by_group)

    activation, count = (compare(fits.effects[:, part], fits.covariances[:, part]) for part in (ACTIVATION, COUNT))
    effects, variance = working_effects(summed_rates(fitted), own, 0.0)
    unadjusted, replicated = compare(effects, variance[:, None] * by_group.matrix), np.bincount(design.group) > 1
    nothing = no_contrasts(len(effects), by_group)
    return Tests(count, activation, count, unadjusted, nothing, count.pval, ~(~replicated @ design.involved))


def tissue_gaps(fitted: Fitted, design: Design) -> Floats:
    """Return the tissue gap between the two sides of each contrast."""
    below, above = (fitted.shares @ side for side in design.sides)
    return np.array([tissue_gap(fitted.features, *sides) for sides in zip(below.T, above.T, strict=True)])


def foreign_variances(fitted: Fitted, design: Design) -> Floats:
    """Return the variance of the features that the two sides of each contrast do not share."""
    below, above = (fitted.shares @ side for side in design.sides)
    subject = design.subject[fitted.shares.argmax(axis=1)]
    return np.array(
        [foreign_variance(fitted.features, *sides, subject) for sides in zip(below.T, above.T, strict=True)]
    )


def leftover_share(effects: Floats, noise: Floats, adjustment: Floats, design: Design) -> float:
    """Estimate how much of the field's adjustment is still in the effects.

    This is the slope of the one on the other among replicates, where the condition cannot bias it.
    """
    residual, regressor = (design.residuals(x) for x in (effects - sample_offsets(effects, noise), adjustment))
    share = 0.0
    for _ in range(3):
        misfit = ((residual - share * regressor) ** 2).sum(axis=1)
        weight = 1 / (noise.sum(axis=1) + misfit + np.median(misfit))
        share = float(weight @ (residual * regressor).sum(axis=1) / (weight @ (regressor**2).sum(axis=1) + 1e-12))
    return float(np.clip(share, 0, MAX_LEFTOVER))
