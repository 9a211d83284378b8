"""Shrink estimates towards 0 by a prior that is learned from all genes."""

import numpy as np
from scipy.special import softmax

from ..types import Floats

N_SCALES = 16
N_ROUNDS = 60
#: Unchanged genes added as a prior, which keeps a small panel from believing its noise.
PRIOR_GENES = 5


def shrink(estimate: Floats, se: Floats) -> Floats:
    """Return posterior means under a mixture of normals around 0, so that no sign changes. NaN stays NaN."""
    shrunken, tested = np.full_like(estimate, np.nan), ~np.isnan(estimate)
    if not tested.any():
        return shrunken
    estimate, se = estimate[tested, None], se[tested, None]
    prior = np.geomspace(np.median(se) / 10, 2 * max(np.abs(estimate).max(), np.median(se)), N_SCALES) ** 2
    total = prior + se**2
    likelihood = softmax(-(estimate**2 / total + np.log(total)) / 2, axis=1)
    shares = np.full(N_SCALES, 1 / N_SCALES)
    for _ in range(N_ROUNDS):
        shares *= 1 / (likelihood @ shares) @ likelihood
        shares[0] += PRIOR_GENES
        shares /= shares.sum()
    shrunken[tested] = estimate[:, 0] * ((likelihood * prior / total) @ shares) / (likelihood @ shares)
    return shrunken
