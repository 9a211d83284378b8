"""Find the ratio of two groups' counts in the genes that do not change, and which genes those are.

A median of the ratios is pulled along when most changes go one way, and with many cells the least error in it makes
every gene significant. So the log ratios are fitted as a mixture: a peak of unchanged genes, with a half-normal law of
changes on each side.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr, logsumexp

from ..counts import MIN_EXPECTED_FOR_RATIO, MIN_GENES_FOR_MEDIAN
from ..types import Floats, Ints

#: Only this many of the most precise genes are fitted.
MAX_GENES = 1000
#: Changes have at least this scale, and three times the peak's own width, or they could not be told from it.
MIN_CHANGE_SCALE = 0.3
#: Genes added to the unchanged, the rising and the falling, as a prior. It keeps the peak central on small panels.
PRIOR_GENES = np.array([10, 0.5, 0.5])


def unchanged_ratio(counts: Floats, scatter: Floats, n_cells: Ints) -> tuple[float, Floats]:
    """Return the second group's sum over the first's, and each gene's probability of being unchanged.

    ``counts`` and ``scatter``, the sum of squares about the mean, are genes by groups. The ratio is NaN if too few
    genes have enough counts to tell.
    """
    share = counts.sum(axis=0) / counts.sum()
    # Chosen by expected counts, so that neither group is favoured.
    measured = np.flatnonzero(counts.sum(axis=1) * share.min() >= MIN_EXPECTED_FOR_RATIO)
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
    joint = _log_joint(parameters, sign * effect, variance)[0]
    return float(np.exp(sign * parameters[0])), expit(joint[0] - np.logaddexp(joint[1], joint[2]))


def _fit(effect: Floats, variance: Floats) -> Floats:
    def loss(parameters: Floats) -> float:
        joint, log_shares = _log_joint(parameters, effect, variance)
        return float(-(np.logaddexp.reduce(joint).sum() + PRIOR_GENES @ log_shares) / len(effect))

    quartiles = np.quantile(effect, [0.25, 0.5, 0.75])
    width = np.diff(quartiles).min() / 2
    # The peak may lie off the median, with the changes on its other side.
    starts = [
        [centre, width, 0.3, *odds]
        for centre, odds in zip(quartiles, [(0.8, 0.01), (0.1, 0.1), (0.01, 0.8)], strict=True)
    ]
    # No side may have more genes than the peak.
    bounds = [np.quantile(effect, [0.1, 0.9]), (0, 10), (0, 10), (1e-4, 1), (1e-4, 1)]
    return min((minimize(loss, start, method="L-BFGS-B", bounds=bounds) for start in starts), key=lambda fit: fit.fun).x


def _log_joint(parameters: Floats, effect: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the log density of each of the three parts times its share, parts by genes, and the log shares."""
    centre, width, scale, *odds = parameters
    log_shares = np.log([1, *odds]) - logsumexp(np.log([1, *odds]))
    residual, peak = effect - centre, variance + width**2
    changes = (max(MIN_CHANGE_SCALE, 3 * width) + scale) ** 2
    unchanged, changed = (-(residual**2 / each + np.log(each)) / 2 for each in (peak, peak + changes))
    skew = residual * np.sqrt(changes / (peak * (peak + changes)))
    sides = [changed + np.log(2) + log_ndtr(sign * skew) for sign in (1, -1)]
    return np.array([unchanged, *sides]) + log_shares[:, None], log_shares
