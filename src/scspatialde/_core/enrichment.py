"""Hypergeometric over-representation of gene sets in a list of genes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import null_space
from scipy.special import gammaln, logit, ndtr, ndtri

from .pvalues import SMALLEST_P, adjust
from .types import Bools, Floats, Ints

#: Genes are divided by expression into at most this many strata, with on average this many listed genes in each.
MAX_STRATA, LISTED_PER_STRATUM = 10, 3
#: A set's shared error, in standard deviations. Negative ones count as 0, so that it only ever raises a p-value.
SHIFTS = np.linspace(0, 8, 25)
MAX_REFINED_P = 0.05


class Overlaps(NamedTuple):
    """One value for each set that was tested."""

    #: Its column among the sets.
    term: Ints
    n_overlap: Ints
    set_size: Ints
    fold_enrichment: Floats
    pval: Floats
    padj: Floats


class Evidence(NamedTuple):
    """What a list of hits rests on, with a row for each gene."""

    #: What makes a gene easy to call.
    expression: Floats
    #: The p-value, and whether the gene moves the list's way.
    pval: Floats
    agrees: Bools
    #: By samples: what the design leaves of the gene's expression. There are no columns without subjects.
    residuals: Floats


def residuals(effects: Floats, matrix: Floats, subject: Ints, condition: Ints) -> Floats:
    """Return what a design ``matrix`` leaves of the ``effects``, genes by samples.

    The columns are an orthonormal basis of the residuals. The subjects' own levels go too where most subjects are in
    several conditions.
    """
    if len({*zip(subject, condition, strict=True)}) >= 1.5 * len(np.unique(subject)):
        matrix = np.hstack([matrix, np.equal.outer(subject, np.unique(subject))])
    basis = null_space(matrix.T)
    return np.nan_to_num(effects @ basis)


def over_represented(
    members: sparse.csr_array, listed: Bools, background: Bools, sizes: tuple[int, int], evidence: Evidence | None
) -> Overlaps:
    """Test the sets whose size within the background lies between ``sizes``. ``members`` is genes by sets."""
    set_size, n_overlap = (genes.astype(np.int64) @ members for genes in (background, listed))
    sets = np.flatnonzero((set_size >= sizes[0]) & (set_size <= sizes[1]))
    set_size, n_overlap, n_listed, n_genes = set_size[sets], n_overlap[sets], int(listed.sum()), int(background.sum())
    expression = np.zeros(len(listed)) if evidence is None else evidence.expression
    expected = (_chance_of_listing(expression, listed, background) @ members)[sets]
    shares = expected / set_size, (n_listed - expected) / np.maximum(n_genes - set_size, 1)
    inside, outside = logit(np.clip(shares, 1e-6, 1 - 1e-6))
    # The allowance only ever raises a p-value.
    log_odds = np.maximum(inside - outside, 0)
    if evidence is None or evidence.residuals.shape[1] == 0:
        pval = upper_tail(n_overlap, set_size, n_listed, n_genes, log_odds)
    else:
        pval = _with_shared_error(members[background][:, sets], listed[background], background, evidence, log_odds)
    return Overlaps(sets, n_overlap, set_size, n_overlap * n_genes / (set_size * n_listed), pval, adjust(pval))


def _chance_of_listing(expression: Floats, listed: Bools, background: Bools) -> Floats:
    """Return the share of listed genes among those of like expression. Well expressed genes are easier to call."""
    n_strata, level = np.clip(listed.sum() // LISTED_PER_STRATUM, 1, MAX_STRATA), expression[background]
    stratum = np.searchsorted(np.sort(level), level) * n_strata // len(level)
    chance = np.zeros(len(listed))
    chance[background] = np.bincount(stratum, listed[background])[stratum] / np.bincount(stratum)[stratum]
    return chance


def _with_shared_error(
    members: sparse.csr_array, listed: Bools, background: Bools, evidence: Evidence, log_odds: Floats
) -> Floats:
    """Return p-values that allow for an error that the z-scores of a set's genes share, as those of a program do.

    Its variance is their mean correlation between subjects. The smaller of two cautious p-values counts: one asks how
    many hits such an error would add, which suits many weak hits, and one how many would be left without it.
    """
    z = np.nan_to_num(-ndtri(evidence.pval / 2) * np.where(evidence.agrees, 1, -1))[background]
    threshold = z[z < z[listed].min()].max(initial=0)
    margin = z - threshold
    unit = evidence.residuals[background]
    unit = unit / np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-6)
    # The hits may be a program within the set. What all genes share favours no set.
    shared = np.maximum(_mean_correlation(members, unit), _mean_correlation(members[listed], unit[listed]))
    sd = np.sqrt(np.maximum(shared - _mean_correlation(sparse.csr_array(np.ones((len(z), 1))), unit), 1e-30))

    order = np.flatnonzero(listed)[np.argsort(-margin[listed])]
    hits = sparse.csr_array(members[order].T).sorted_indices()
    n_overlap, set_size, totals = np.diff(hits.indptr), members.sum(axis=0), (len(order), len(z))
    term = np.repeat(np.arange(len(sd)), n_overlap)
    chance, rank = ndtr(-margin[order][hits.indices] / sd[term]), np.arange(hits.nnz) - hits.indptr[term]
    doubts = sparse.csr_array((chance, rank, hits.indptr), shape=hits.shape)
    pval = upper_tail(n_overlap, set_size, *totals, log_odds, doubts)

    # The second way costs a tail for each shift, so it is spared where it cannot matter.
    close = np.flatnonzero(upper_tail(n_overlap, set_size, *totals, log_odds) < np.minimum(pval, MAX_REFINED_P))
    needed = threshold - np.outer(SHIFTS, sd[close])
    # Genes that share an error scatter less around it, so a large one lifts more of them.
    needed = np.minimum(needed, needed / np.sqrt(np.maximum(1 - sd[close] ** 2, 0.01)))
    n_lifted = len(z) - np.searchsorted(np.sort(z), needed, side="right")
    lift = logit(np.clip(n_lifted / len(z), 1e-6, 1 - 1e-6))
    tails = [upper_tail(n_overlap[close], set_size[close], *totals, log_odds[close] + each) for each in lift - lift[0]]
    weights = -np.diff([1, *ndtr(-(SHIFTS[1:] + SHIFTS[:-1]) / 2), 0])
    pval[close] = np.minimum(pval[close], weights @ np.array(tails))
    return pval


def _mean_correlation(members: sparse.csr_array, unit: Floats) -> Floats:
    """Return the mean over each set's pairs of genes, from rows of length 1 or 0."""
    n_genes = (unit**2).sum(axis=1) @ members
    return (((members.T @ unit) ** 2).sum(axis=1) - n_genes) / np.maximum(n_genes * (n_genes - 1), 1)


def upper_tail(
    n_overlap: Ints,
    set_size: Ints,
    n_listed: int,
    n_genes: int,
    log_odds: Floats,
    doubts: sparse.csr_array | None = None,
) -> Floats:
    """Return the chance of at least this overlap, if a set's genes have these log odds over others of being listed.

    ``doubts`` is sets by ranks: the chance that a set's strongest, second strongest, ... hit is owed to a shared error.
    The tail is averaged over the overlaps that are left without such hits.
    """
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
    reached = (overlap >= n_overlap[:, None]).astype(np.float64)
    if doubts is not None:
        found = doubts.tocoo()
        reached[found.row, found.col] = found.data
    return np.maximum((weights * reached).sum(axis=1) / weights.sum(axis=1), SMALLEST_P)
