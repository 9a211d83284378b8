"""Describe and test each gene of a block, from the histograms of its two groups."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compute import kernel, subkernel
from ..types import Bools, Floats, Ints
from .laws import PRECISE, ROUGH, Law, family_of, fit_law
from .permutation import SAMPLED, permutation_test
from .published import best_law, fitted_statistic, published_test, workspace
from .statistic import blended_statistic, pool


class Genes(NamedTuple):
    """One row a gene. What was not worked out is NaN, or -1 in codes."""

    distance: Floats
    #: By the two groups; ``laws`` then by the fields of a ``Law``.
    family: NDArray[np.int8]
    laws: Floats
    pval: Floats
    method: NDArray[np.int8]
    n_permutations: NDArray[np.int32]


def no_genes(n_genes: int) -> Genes:
    """Return a record to fill."""
    return Genes(
        distance=np.full(n_genes, np.nan),
        family=np.full((n_genes, 2), -1, dtype=np.int8),
        laws=np.full((n_genes, 2, len(Law._fields)), np.nan),
        pval=np.full(n_genes, np.nan),
        method=np.full(n_genes, -1, dtype=np.int8),
        n_permutations=np.zeros(n_genes, dtype=np.int32),
    )


def histogram_distances(levels: Ints) -> Floats:
    """Bhattacharyya distance between the two histograms of each gene."""
    roots = np.sqrt(levels / levels.sum(axis=2, keepdims=True))
    return np.sqrt(np.square(roots[:, 0] - roots[:, 1]).sum(axis=1) / 2)


@kernel
def default_genes(
    levels: Ints,
    level_sums: Floats,
    fine: Ints,
    values: Floats,
    chosen: Bools,
    most: int,
    seeds: np.ndarray,
    out: Genes,
) -> None:
    """Fit the ``chosen`` genes, and test them by at most ``most`` permutations, unless that is 0.

    The laws that are reported come from the ``fine`` histograms, with each group's own ``values``.
    """
    for gene in np.flatnonzero(chosen):
        first, second = _in_canonical_order(levels[gene])
        pooled = pool(first + second, level_sums[gene])
        p, q = np.empty(len(first)), np.empty(len(first))
        out.distance[gene] = math.sqrt(blended_statistic(pooled, first, second, p, q))
        for side in range(2):
            law = fit_law(values[gene, side], fine[gene, side], pooled.family, pooled.dispersion, PRECISE)
            _record(out, int(gene), side, family_of(law), law)
        if most:
            out.pval[gene], out.method[gene], out.n_permutations[gene] = permutation_test(
                pooled, first, most, seeds[gene]
            )


@kernel
def published_genes(levels: Ints, chosen: Bools, n_permutations: int, seeds: np.ndarray, out: Genes) -> None:
    """Fit and test the ``chosen`` genes as the paper does."""
    for gene in np.flatnonzero(chosen):
        first, second = _in_canonical_order(levels[gene])
        values, p, q = workspace(len(first))
        out.distance[gene] = math.sqrt(fitted_statistic(values, first, second, PRECISE, p, q))
        for side in range(2):
            family, law = best_law(values, levels[gene, side, : len(first)].copy(), PRECISE, p)
            _record(out, int(gene), side, family, law)
        out.pval[gene] = published_test(first, second, ROUGH, n_permutations, seeds[gene])
        out.method[gene], out.n_permutations[gene] = SAMPLED, n_permutations


@subkernel
def _in_canonical_order(pair: Ints) -> tuple[Ints, Ints]:
    """Cut the histograms after the top level, and put the smaller first, so that the reference does not matter."""
    n_levels, order = 1, pair[0].sum() - pair[1].sum()
    for level in range(pair.shape[1]):
        if pair[0, level] or pair[1, level]:
            n_levels = level + 1
        order = order or pair[0, level] - pair[1, level]
    first = int(order > 0)
    return pair[first, :n_levels].copy(), pair[1 - first, :n_levels].copy()


@subkernel
def _record(out: Genes, gene: int, side: int, family: int, law: Law) -> None:
    out.family[gene, side] = family
    out.laws[gene, side, 0], out.laws[gene, side, 1], out.laws[gene, side, 2] = law
