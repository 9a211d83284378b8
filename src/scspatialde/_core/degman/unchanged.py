"""Find the ratio of two groups' counts in the genes that do not change, and which genes those are.

A median of the ratios is pulled along when most changes go one way, and with many cells the least error in it makes
every gene significant. So the log ratios are fitted as a mixture: a peak of unchanged genes, with a half-normal law of
changes on each side.
"""

import math

import numpy as np
from scipy.optimize import minimize

from ..compute import kernel
from ..counts import MIN_EXPECTED_FOR_RATIO, MIN_GENES_FOR_MEDIAN
from ..types import Floats, Ints

#: Only this many of the most precise genes are fitted.
MAX_GENES = 1000
#: Of a gene's sum, as when one cell has a third of it. The ratio of such a gene is chance, yet would steer the search.
MAX_SQUARED_CV = 0.1
#: Changes have at least this scale, and three times the peak's own width, or they could not be told from it.
MIN_CHANGE_SCALE = 0.3
#: Genes added to the unchanged, the rising and the falling, as a prior. It keeps the peak central on small panels.
PRIOR_GENES = np.array([10, 0.5, 0.5])
#: A floor, so that a few genes that are switched on or off do not set the scale of all changes.
OUTLIER_DENSITY = 1e-4
#: Of the finite differences.
STEP = 1e-8


def unchanged_ratio(counts: Floats, scatter: Floats, n_cells: Ints) -> tuple[float, Floats]:
    """Return the second group's sum over the first's, and each gene's probability of being unchanged.

    ``counts`` and ``scatter``, the sum of squares about the mean, are genes by groups. The ratio is NaN if too few
    genes have enough counts to tell.
    """
    share = counts.sum(axis=0) / counts.sum()
    # Chosen by expected counts, so that neither group is favoured.
    sums = counts.sum(axis=1)
    steady = scatter.sum(axis=1) <= MAX_SQUARED_CV * sums**2
    measured = np.flatnonzero(steady & (sums * share.min() >= MIN_EXPECTED_FOR_RATIO))
    if len(measured) < MIN_GENES_FOR_MEDIAN:
        return np.nan, np.ones(len(counts))

    padded = counts + share
    noise = np.maximum(scatter * n_cells / (n_cells - 1), padded) / padded**2
    # The log of the smaller group's sum is biased the more.
    unbiased = np.log(padded) + np.minimum(noise / 2 - share / padded, 0.5)
    effect, variance = unbiased[:, 1] - unbiased[:, 0], noise.sum(axis=1)
    fitted = measured[variance[measured] <= np.sort(variance[measured])[:MAX_GENES][-1]]
    # Sorted and signed, so that neither the order of the genes nor that of the groups changes the optimiser's path.
    fitted = fitted[np.lexsort([np.abs(effect[fitted]), variance[fitted]])]
    sign = np.sign(effect[fitted].sum()) or 1.0
    parameters = _fit(sign * effect[fitted], variance[fitted])
    peak, total = _densities(parameters, sign * effect, variance)
    return float(np.exp(sign * parameters[0])), peak / total


def _fit(effect: Floats, variance: Floats) -> Floats:
    def loss(parameters: Floats) -> tuple[float, Floats]:
        # scipy's own differences would take longer than the losses do, and keep other threads waiting.
        losses = _losses(parameters + STEP * np.eye(len(parameters) + 1, len(parameters), -1), effect, variance)
        return losses[0], (losses[1:] - losses[0]) / STEP

    quartiles = np.quantile(effect, [0.25, 0.5, 0.75])
    width = np.diff(quartiles).min() / 2
    # The peak may lie off the median, with the changes on its other side.
    starts = [
        [centre, width, 0.3, *odds]
        for centre, odds in zip(quartiles, [(0.8, 0.01), (0.1, 0.1), (0.01, 0.8)], strict=True)
    ]
    # No side may have more genes than the peak.
    bounds = [np.quantile(effect, [0.1, 0.9]), (0, 10), (0, 10), (1e-4, 1), (1e-4, 1)]
    fits = [minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds) for start in starts]
    return min(fits, key=lambda fit: fit.fun).x


@kernel
def _losses(points: Floats, effect: Floats, variance: Floats) -> Floats:
    """Return the negative log posterior, for each gene on average, at each row of parameters."""
    losses = np.empty(len(points))
    for row in range(len(points)):
        odds, total = (1.0, points[row, 3], points[row, 4]), 0.0
        for kind in range(3):
            total += PRIOR_GENES[kind] * math.log(odds[kind] / (odds[0] + odds[1] + odds[2]))
        for density in _densities(points[row], effect, variance)[1]:
            total += math.log(density)
        losses[row] = -total / len(effect)
    return losses


@kernel
def _densities(parameters: Floats, effect: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the peak's part of each gene's density, and the whole, up to a constant."""
    centre, width, scale, rising, falling = parameters
    changes = (max(MIN_CHANGE_SCALE, 3 * width) + scale) ** 2
    peak, total = np.empty(len(effect)), np.empty(len(effect))
    for gene in range(len(effect)):
        residual, narrow = effect[gene] - centre, variance[gene] + width**2
        wide = narrow + changes
        side = math.erf(residual * math.sqrt(changes / (2 * narrow * wide)))
        changed = (rising * (1 + side) + falling * (1 - side)) * math.exp(-(residual**2) / (2 * wide)) / math.sqrt(wide)
        peak[gene] = math.exp(-(residual**2) / (2 * narrow)) / math.sqrt(narrow) / (1 + rising + falling)
        total[gene] = peak[gene] + changed / (1 + rising + falling) + OUTLIER_DENSITY
    return peak, total
