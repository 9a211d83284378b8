"""Tests that compare regions: of each one's effect with the others', and of their shares."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..subjects.composition import TYPICAL_VARIANCE
from ..subjects.groups import replicated_groups
from ..subjects.inference import compare_alone, compare_subjects
from ..subjects.rates import working_effects
from ..subjects.regression import Design
from ..types import Floats, Ints
from .evidence import UNINFORMED, Fitted, adjusted_rates, field_errors
from .fit import OVERALL
from .inference import Comparer

N_ROUNDS = 20


class Region(NamedTuple):
    """One region of a split."""

    fitted: Fitted
    design: Design
    #: Genes by samples, as they were compared.
    effects: Floats
    #: Where its samples are among those of the split.
    samples: Ints


def departure_pvalues(regions: list[Region], n_samples: int, correct_composition: bool) -> Iterator[Floats]:
    """Yield for each region, by genes and contrasts, the test of whether its effect differs from the other regions'.

    Each sample is compared with itself, which cancels what a subject has in all regions. The whole tissue would not
    do for that, since its effect keeps a trace of the regions' shares.
    """
    effects, noise, weight = np.zeros((3, len(regions), len(regions[0].effects), n_samples))
    for number, (fitted, design, own, samples) in enumerate(regions):
        if not (genes := fitted.fits.converged).any():
            continue
        fitted, place = fitted.of_genes(genes), (number, np.flatnonzero(genes)[:, None], samples)
        variance = working_effects(adjusted_rates(fitted), design.group, TYPICAL_VARIANCE)[1]
        effects[place], noise[place] = own[genes], variance + field_errors(fitted.fits, OVERALL, design)[0]
        weight[place] = 1 / (noise[place] + TYPICAL_VARIANCE)
    # Take off each region's level, as the additive model of samples and regions has it.
    for _ in range(N_ROUNDS):
        effects -= _mean(effects - _mean(effects, weight, 0), weight, 2)

    for number, region in enumerate(regions):
        others = np.delete(weight, number, axis=0)[:, :, region.samples]
        share = others / np.maximum(others.sum(axis=0), 1e-300)
        genes = region.fitted.fits.converged & others.any(axis=(0, 2))
        pval = np.full((len(genes), len(region.design.contrasts)), np.nan)
        if genes.any():
            rest, rest_noise = (np.delete(x, number, axis=0)[:, :, region.samples] for x in (effects, noise))
            alone = ~others.any(axis=0)
            differences = np.where(alone, 0, effects[number][:, region.samples] - (share * rest).sum(axis=0))
            variance = noise[number][:, region.samples] + (share**2 * rest_noise).sum(axis=0) + UNINFORMED * alone
            comparer = Comparer(region.fitted.of_genes(genes), region.design, correct_composition)
            pval[genes] = compare_subjects(
                differences[genes],
                variance[genes],
                region.design,
                replicated=comparer.replicated,
                covariates=comparer.covariates,
                extra_variance=comparer.doubt + field_errors(comparer.fitted.fits, OVERALL, region.design)[1],
                correct_composition=correct_composition,
                intervals=False,
            ).pval
        yield pval


def share_pvalues(n_cells: Floats, design: Design) -> Floats:
    """Test each region's share of the samples' cells, on the angular scale. ``n_cells`` is regions by samples."""
    total = np.maximum(n_cells.sum(axis=0), 1)
    replicated = replicated_groups(1 / (4 * total[None]), design)
    pval = compare_alone(np.arcsin(np.sqrt(n_cells / total)), design, replicated).pval
    # A few regions cannot stand in for replicates, as many genes can.
    return np.where(~replicated @ design.involved, np.nan, pval)


def _mean(values: Floats, weight: Floats, axis: int) -> Floats:
    total = np.maximum(weight.sum(axis=axis, keepdims=True), 1e-300)
    return (weight * values).sum(axis=axis, keepdims=True) / total
