"""Correlations between genes, summed over blocks of rows so that no matrix is dense as a whole.

A gene that does not vary has a row and a column of zeros, its diagonal included.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..compute import blocks
from ..types import Bools, Floats

BLOCK_ENTRIES = 2**19
#: A smaller spread, as a share of the mean, is the rounding error of averaging a constant.
ROUNDING = 1e-11


class Correlation(NamedTuple):
    """Genes by genes, and the number of rows that it rests on."""

    matrix: Floats
    n_points: int


def slabs(n_items: int, width: int) -> list[slice]:
    """Cut rows or columns of ``width`` entries into blocks that are small when dense."""
    return blocks(n_items, max(BLOCK_ENTRIES // width, 8))


def dense_rows(values: csr_array) -> Iterator[Floats]:
    """Yield the rows in dense blocks."""
    for rows in slabs(*values.shape):
        yield values[rows].toarray()


def scatter(parts: Iterable[Floats], n_genes: int) -> tuple[Floats, int]:
    """Return the products of deviations from the mean, summed over all blocks' rows, and the number of rows."""
    products, mean, n_rows = np.zeros((n_genes, n_genes)), np.zeros(n_genes), 0
    for part in parts:
        if len(part):
            # Chan's update: raw sums of squares would lose a small spread around a large mean.
            centre, share = part.mean(axis=0, dtype=np.float64), len(part) / (n_rows + len(part))
            deviations = np.vstack([part - centre, np.sqrt(n_rows * share) * (centre - mean)])
            products += deviations.T @ deviations
            mean += share * (centre - mean)
            n_rows += len(part)
    return without(products, np.diagonal(products) <= n_rows * (ROUNDING * mean) ** 2), n_rows


def without(matrix: Floats, genes: Bools) -> Floats:
    """Set the genes' rows and columns to 0, in place."""
    matrix[genes] = 0
    matrix[:, genes] = 0
    return matrix


def inverse_norms(products: Floats) -> Floats:
    """Return 1 over the root of the diagonal, and 0 where that is 0."""
    norm = np.sqrt(np.diagonal(products))
    return np.divide(1, norm, out=np.zeros_like(norm), where=norm > 0)


def cosines(products: Floats) -> Floats:
    """Scale inner products to a diagonal of 1."""
    scale = inverse_norms(products)
    return np.clip(products * np.outer(scale, scale), -1, 1)


def pearson(parts: Iterable[Floats], n_genes: int) -> Correlation:
    """Return Pearson's correlation over all blocks' rows."""
    products, n_rows = scatter(parts, n_genes)
    return Correlation(cosines(products), n_rows)


def within(groups: Iterable[tuple[Floats, int]], n_genes: int) -> Correlation:
    """Return the correlation from each group's products and number of rows, so that their centres do not enter."""
    products, n_rows = np.zeros((n_genes, n_genes)), 0
    for its_products, its_rows in groups:
        products += its_products
        n_rows += its_rows * (its_rows > 1)  # A lone row is its own centre.
    return Correlation(cosines(products), n_rows)


def biweight_scatter(values: csr_array) -> tuple[Floats, int]:
    """Return the products behind bicor, and the number of rows. A gene without a median deviation gets Pearson's."""
    n_rows, n_genes = values.shape
    by_gene, centre, scale, constant = values.tocsc(), np.empty(n_genes), np.zeros(n_genes), np.empty(n_genes, bool)
    for genes in slabs(n_genes, n_rows):
        columns = by_gene[:, genes].toarray()
        median, mean = np.median(columns, axis=0), columns.mean(axis=0)
        spread = np.median(np.abs(columns - median), axis=0)
        robust = spread > ROUNDING * np.abs(median)
        centre[genes] = np.where(robust, median, mean)
        np.divide(1, 9 * spread, out=scale[genes], where=robust)
        constant[genes] = columns.std(axis=0) <= ROUNDING * np.abs(mean)
    products = np.zeros((n_genes, n_genes))
    for part in dense_rows(values):
        part -= centre
        part *= np.maximum(1 - (part * scale) ** 2, 0) ** 2
        products += part.T @ part
    return without(products, constant), n_rows
