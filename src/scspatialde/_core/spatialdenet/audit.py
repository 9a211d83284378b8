"""The tests that an audit repeats. The first stage never sees the conditions, so its fit serves for all of them."""

import numpy as np

from ..subjects.regression import Design
from ..types import Floats
from .evidence import Fitted, adjusted_rates
from .fit import ACTIVATION, COUNT
from .inference import Comparer, primary_pvalues


def primary_test(comparer: Comparer) -> tuple[Floats, Floats]:
    """Return the estimates and the primary p-values, genes by contrasts."""
    overall = comparer.overall(adjusted_rates(comparer.fitted))
    return overall.estimate, primary_pvalues(overall, comparer.part(ACTIVATION), comparer.part(COUNT))


def planted_test(comparer: Comparer, effects: Floats, is_slope: bool, rng: np.random.Generator) -> Floats:
    """Thin the counts so that each gene gets an effect in the design's only contrast; return the overall p-values.

    Thinning every cell of a sample thins their sum, and leaves the field as it is. For a slope, the
    effect lies between the samples that are furthest apart in it.
    """
    rates = adjusted_rates(comparer.fitted)
    thinned = _thin(comparer.fitted, comparer.design, effects, is_slope, rng)
    return comparer.overall(rates._replace(counts=thinned)).pval[:, 0]


def _thin(fitted: Fitted, design: Design, effects: Floats, is_slope: bool, rng: np.random.Generator) -> Floats:
    weights, counts = design.weights[:, 0], fitted.fits.counts
    change = np.outer(effects, weights / (np.ptp(weights) if is_slope else weights @ weights))
    kept = np.exp(change - change.max(axis=1, keepdims=True))
    return counts * kept if fitted.lognormal else rng.binomial(counts.astype(np.int64), kept).astype(np.float64)
