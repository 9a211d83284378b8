"""Hypergeometric over-representation of gene sets in a list of genes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln, logit

from .pvalues import SMALLEST_P, adjust
from .types import Bools, Floats, Ints

#: Genes are divided by expression into at most this many strata, with on average this many listed genes in each.
MAX_STRATA, LISTED_PER_STRATUM = 10, 3


class Overlaps(NamedTuple):
    """One value for each set that was tested."""

    #: Its column among the sets.
    term: Ints
    n_overlap: Ints
    set_size: Ints
    fold_enrichment: Floats
    pval: Floats
    padj: Floats


def over_represented(
    members: sparse.csr_array, listed: Bools, background: Bools, sizes: tuple[int, int], expression: Floats
) -> Overlaps:
    """Test the sets whose size within the background lies between ``sizes``. ``members`` is genes by sets."""
    set_size, n_overlap = (genes.astype(np.int64) @ members for genes in (background, listed))
    sets = np.flatnonzero((set_size >= sizes[0]) & (set_size <= sizes[1]))
    set_size, n_overlap, n_listed, n_genes = set_size[sets], n_overlap[sets], int(listed.sum()), int(background.sum())
    expected = (_chance_of_listing(expression, listed, background) @ members)[sets]
    shares = expected / set_size, (n_listed - expected) / np.maximum(n_genes - set_size, 1)
    inside, outside = logit(np.clip(shares, 1e-6, 1 - 1e-6))
    # The allowance only ever raises a p-value.
    pval = upper_tail(n_overlap, set_size, n_listed, n_genes, np.maximum(inside - outside, 0))
    return Overlaps(sets, n_overlap, set_size, n_overlap * n_genes / (set_size * n_listed), pval, adjust(pval))


def _chance_of_listing(expression: Floats, listed: Bools, background: Bools) -> Floats:
    """Return the share of listed genes among those of like expression. Well expressed genes are easier to call."""
    n_strata, level = np.clip(listed.sum() // LISTED_PER_STRATUM, 1, MAX_STRATA), expression[background]
    stratum = np.searchsorted(np.sort(level), level) * n_strata // len(level)
    chance = np.zeros(len(listed))
    chance[background] = np.bincount(stratum, listed[background])[stratum] / np.bincount(stratum)[stratum]
    return chance


def upper_tail(n_overlap: Ints, set_size: Ints, n_listed: int, n_genes: int, log_odds: Floats) -> Floats:
    """Return the chance of at least this overlap, if a set's genes have these log odds over others of being listed."""
    # All sets of one size share the counting. scipy's `hypergeom.sf` works out each anew, and is far slower.
    sizes, row = np.unique(set_size, return_inverse=True)
    size, overlap = sizes[:, None], np.arange(min(int(sizes.max(initial=0)), n_listed) + 1)
    # Negative numbers index the infinite half, so that impossible overlaps get no chance.
    log_factorial = np.append(gammaln(np.arange(n_genes + 1) + 1), np.full(n_genes, np.inf))

    def log_choose(n: Ints | int, k: Ints | int) -> Floats:
        return log_factorial[n] - log_factorial[k] - log_factorial[n - k]

    log_ways = log_choose(size, overlap) + log_choose(n_genes - size, n_listed - overlap)
    log_weights = log_ways[row] + log_odds[:, None] * overlap
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return np.maximum((weights * (overlap >= n_overlap[:, None])).sum(axis=1) / weights.sum(axis=1), SMALLEST_P)
