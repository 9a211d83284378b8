"""Tests that compare regions: of their effects with the whole tissue's, and of their shares."""

import numpy as np

from ..subjects.composition import TYPICAL_VARIANCE
from ..subjects.groups import replicated_groups
from ..subjects.inference import compare_alone, compare_subjects
from ..subjects.rates import working_effects
from ..subjects.regression import Design
from ..types import Floats, Ints
from .evidence import Fitted, adjusted_rates, field_errors
from .fit import OVERALL
from .inference import Comparer

#: A region's effect keeps at least this share of its sampling variance when the whole's is taken from it.
MIN_NOISE_SHARE = 0.25


def departure_pvalues(
    region: Fitted, effects: Floats, whole: Fitted, whole_effects: Floats, samples: Ints, design: Design, correct: bool
) -> Floats:
    """Test, by genes and contrasts, whether a region's effect differs from that of the whole tissue.

    Each sample is compared with itself, which cancels what a subject has in all regions. ``samples`` says where the
    region's samples are among those of the whole.
    """
    differences = effects - whole_effects[:, samples]
    genes = np.isfinite(differences.sum(axis=1))
    pval = np.full((len(genes), len(design.contrasts)), np.nan)
    if genes.any():
        comparer = Comparer(region.of_genes(genes), design, correct)
        noise = working_effects(adjusted_rates(comparer.fitted), design.group, TYPICAL_VARIANCE)[1]
        # The region's counts are part of the whole's, and so much of their noise cancels.
        share = region.fits.counts[genes].sum(axis=1) / whole.fits.counts[genes][:, samples].sum(axis=1)
        by_sample, by_contrast = field_errors(comparer.fitted.fits, OVERALL, design)
        pval[genes] = compare_subjects(
            differences[genes],
            noise * np.maximum(1 - share[:, None], MIN_NOISE_SHARE) + by_sample,
            design,
            replicated=comparer.replicated,
            covariates=comparer.covariates,
            extra_variance=comparer.doubt + by_contrast,
            correct_composition=correct,
            intervals=False,
        ).pval
    return pval


def share_pvalues(n_cells: Floats, design: Design) -> Floats:
    """Test each region's share of the samples' cells, on the angular scale. ``n_cells`` is regions by samples."""
    total = np.maximum(n_cells.sum(axis=0), 1)
    replicated = replicated_groups(1 / (4 * total[None]), design)
    pval = compare_alone(np.arcsin(np.sqrt(n_cells / total)), design, replicated).pval
    # A few regions cannot stand in for replicates, as many genes can.
    return np.where(~replicated @ design.involved, np.nan, pval)
