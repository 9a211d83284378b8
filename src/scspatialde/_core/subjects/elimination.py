"""The kernels of :mod:`regression`, in time linear in the number of samples.

The innermost loops run over the grid's variances, so that they are vectorised.
"""

import numpy as np

from ..compute import in_place, kernel, subkernel
from ..types import Floats, Ints

#: Logs are slow, so one is taken of the product of this many factors, which cannot yet overflow.
FACTORS_PER_LOG = 12


@kernel
def fit_genes(
    effects: Floats,
    noise: Floats,
    matrix: Floats,
    contrasts: Floats,
    own: Floats,
    ratios: Floats,
    subject: Ints,
    n_subjects: int,
    relative: Floats,
    s2: Floats,
    log_likelihood: Floats,
    estimate: Floats,
    variance: Floats,
) -> None:
    """Fill the last three arrays, which are those of a ``GridFit``.

    Each subject has a random coefficient for each column of ``own``, with the variance ``ratios[:, column] * s2``.
    """
    (n_samples, n_terms), n_own, n_grid = matrix.shape, own.shape[1], len(s2)
    # Cross-products of the design's columns and the effects. Eliminating the former leaves the residual sum of squares.
    size = n_terms + 1
    products, unpaired, row = np.empty((size, size, n_grid)), np.empty((size, size, n_grid)), np.empty(size + n_own)
    by_subject, precision = np.empty((n_subjects, n_own, size + n_own, n_grid)), np.empty(n_grid)
    factors = np.empty((n_samples + len(by_subject) * n_own + n_terms, n_grid))

    for gene in range(len(effects)):
        unpaired[:], by_subject[:] = 0, 0
        for sample in range(n_samples):
            for term in range(n_terms):
                row[term] = matrix[sample, term]
            row[n_terms] = effects[gene, sample]
            for column in range(n_own):
                row[size + column] = own[sample, column]
            for point in range(n_grid):
                factors[sample, point] = noise[gene, sample] + s2[point] * relative[sample]
                precision[point] = 1 / factors[sample, point]
            for i in range(size):
                for j in range(i + 1):
                    _add(unpaired[i, j], row[i] * row[j], precision)
            for column in range(n_own if len(ratios) > 1 or ratios[0, 0] > 0 else 0):
                for i in range(size + n_own):
                    _add(by_subject[subject[sample], column, i], row[size + column] * row[i], precision)
        log_determinant = _log_product(factors[:n_samples])

        for index in range(len(ratios)):
            _copy(unpaired, products)
            n_factors = _share_within_subjects(products, by_subject, ratios[index], s2, factors)
            _eliminate(products, factors[n_factors:])
            deviance = _log_product(factors[: n_factors + n_terms])
            for point in range(n_grid):
                total = log_determinant[point] + deviance[point] + products[n_terms, n_terms, point]
                log_likelihood[gene, index, point] = -total / 2
            _solve_contrasts(products, contrasts, estimate[gene, index], variance[gene, index])


@in_place
def _add(target: Floats, factor: float, values: Floats) -> None:
    if factor != 0:
        for point in range(len(target)):
            target[point] += factor * values[point]


@subkernel
def _copy(source: Floats, target: Floats) -> None:
    """Several times as fast as assigning a slice."""
    source, target = source.ravel(), target.ravel()
    for position in range(len(source)):
        target[position] = source[position]


@subkernel
def _log_product(factors: Floats) -> Floats:
    total, product = np.zeros(factors.shape[1]), np.ones(factors.shape[1])
    for row in range(len(factors)):
        for point in range(len(total)):
            product[point] *= factors[row, point]
        if (row + 1) % FACTORS_PER_LOG == 0 or row + 1 == len(factors):
            for point in range(len(total)):
                total[point] += np.log(product[point])
                product[point] = 1
    return total


@subkernel
def _share_within_subjects(products: Floats, by_subject: Floats, ratios: Floats, s2: Floats, factors: Floats) -> int:
    """Add the variances that a subject's samples share, by the Sherman-Morrison formula.

    Writes the factors of the determinant, and returns their number.
    """
    size, n_grid, n_factors = len(products), len(s2), 0
    work, shrinkage = np.empty(by_subject.shape[1:]), np.empty(n_grid)
    shared = False
    for ratio in ratios:
        shared |= ratio != 0
    for subject in range(len(by_subject) if shared else 0):
        _copy(by_subject[subject], work)
        for column in range(len(ratios)):
            if ratios[column] == 0:
                continue
            for point in range(n_grid):
                factors[n_factors, point] = 1 + ratios[column] * s2[point] * work[column, size + column, point]
                shrinkage[point] = ratios[column] * s2[point] / factors[n_factors, point]
            n_factors += 1
            for i in range(size):
                for j in range(i + 1):
                    for point in range(n_grid):
                        products[i, j, point] -= shrinkage[point] * work[column, i, point] * work[column, j, point]
            for later in range(column + 1, len(ratios)):
                for i in range(size + len(ratios)):
                    for point in range(n_grid):
                        pull = shrinkage[point] * work[column, size + later, point]
                        work[later, i, point] -= pull * work[column, i, point]
    return n_factors


@in_place
def _eliminate(products: Floats, pivots: Floats) -> None:
    """Gaussian elimination of all columns but the last, in the lower triangle. The diagonal gets inverted pivots."""
    n_grid = products.shape[2]
    for term in range(len(products) - 1):
        for point in range(n_grid):
            pivots[term, point] = products[term, term, point]
            products[term, term, point] = 1 / pivots[term, point]
        for i in range(term + 1, len(products)):
            for j in range(term + 1, i + 1):
                for point in range(n_grid):
                    pull = products[i, term, point] * products[term, term, point]
                    products[i, j, point] -= pull * products[j, term, point]


@subkernel
def _solve_contrasts(products: Floats, contrasts: Floats, estimate: Floats, variance: Floats) -> None:
    """Carry each contrast through the elimination."""
    n_terms, n_grid = len(products) - 1, products.shape[2]
    work, pull = np.empty((n_terms, n_grid)), np.empty(n_grid)
    for contrast in range(len(contrasts)):
        for term in range(n_terms):
            for point in range(n_grid):
                work[term, point] = contrasts[contrast, term]
        for point in range(n_grid):
            estimate[contrast, point] = variance[contrast, point] = 0
        for term in range(n_terms):
            for point in range(n_grid):
                pull[point] = work[term, point] * products[term, term, point]
                estimate[contrast, point] += pull[point] * products[n_terms, term, point]
                variance[contrast, point] += pull[point] * work[term, point]
            for later in range(term + 1, n_terms):
                for point in range(n_grid):
                    work[later, point] -= pull[point] * products[later, term, point]


@kernel
def merge_ratios(posterior: Floats, estimate: Floats, variance: Floats, shift: Ints, merged: Floats) -> None:
    """Sum the grid over its ratios, each moved along the variances by ``shift``, ratios by contrasts.

    ``merged`` must be zero, and receives the weights, means and variances: each genes by contrasts by variances.
    """
    n_genes, n_ratios, n_contrasts, n_grid = estimate.shape
    for gene in range(n_genes):
        for contrast in range(n_contrasts):
            weights, means, squares = merged[0, gene, contrast], merged[1, gene, contrast], merged[2, gene, contrast]
            for index in range(n_ratios):
                for point in range(n_grid):
                    place = np.uint64(min(point + shift[index, contrast], n_grid - 1))
                    weight, value = posterior[gene, index, point], estimate[gene, index, contrast, point]
                    weights[place] += weight
                    means[place] += weight * value
                    squares[place] += weight * (variance[gene, index, contrast, point] + value**2)
            for point in range(n_grid):
                means[point] /= weights[point]
                squares[point] = max(squares[point] / weights[point] - means[point] ** 2, 1e-14)
