"""Hypergeometric over-representation of gene sets in a list of genes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from .pvalues import SMALLEST_P, adjust
from .types import Bools, Floats, Ints


class Overlaps(NamedTuple):
    """One value for each set that was tested."""

    #: Its column among the sets.
    term: Ints
    n_overlap: Ints
    set_size: Ints
    fold_enrichment: Floats
    pval: Floats
    padj: Floats


def over_represented(members: sparse.csr_array, listed: Bools, background: Bools, sizes: tuple[int, int]) -> Overlaps:
    """Test the sets whose size within the background lies between ``sizes``. ``members`` is genes by sets."""
    set_size, n_overlap = (genes.astype(np.int64) @ members for genes in (background, listed))
    sets = np.flatnonzero((set_size >= sizes[0]) & (set_size <= sizes[1]))
    set_size, n_overlap, n_listed, n_genes = set_size[sets], n_overlap[sets], int(listed.sum()), int(background.sum())
    pval = upper_tail(n_overlap, set_size, n_listed, n_genes)
    return Overlaps(sets, n_overlap, set_size, n_overlap * n_genes / (set_size * n_listed), pval, adjust(pval))


def upper_tail(n_overlap: Ints, set_size: Ints, n_listed: int, n_genes: int) -> Floats:
    """Return the chance of at least this overlap."""
    # All sets of one size share a law. scipy's `hypergeom.sf` works out each anew, and is far slower.
    sizes, row = np.unique(set_size, return_inverse=True)
    size, overlap = sizes[:, None], np.arange(min(int(sizes.max(initial=0)), n_listed) + 1)
    # Negative numbers index the infinite half, so that impossible overlaps get no chance.
    log_factorial = np.append(gammaln(np.arange(n_genes + 1) + 1), np.full(n_genes, np.inf))

    def log_choose(n: Ints | int, k: Ints | int) -> Floats:
        return log_factorial[n] - log_factorial[k] - log_factorial[n - k]

    log_ways = log_choose(size, overlap) + log_choose(n_genes - size, n_listed - overlap)
    tails = np.exp(log_ways - log_choose(n_genes, n_listed))[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.maximum(tails[row, n_overlap] / tails[row, 0], SMALLEST_P)
