"""The grid of :mod:`regression` for samples with independent errors, in time linear in their number.

The innermost loops run over the grid's variances, so that they are vectorised.
"""

import numpy as np

from ..compute import kernel
from ..types import Floats, Ints


@kernel
def fit_independent(
    effects: Floats,
    noise: Floats,
    matrix: Floats,
    contrasts: Floats,
    subject: Ints,
    relative: Floats,
    ratios: Floats,
    s2: Floats,
    log_likelihood: Floats,
    estimate: Floats,
    variance: Floats,
) -> None:
    """Fill the last three arrays, which are those of a ``GridFit``."""
    (n_samples, n_terms), n_grid = matrix.shape, len(s2)
    # Cross-products of the design's columns and the effects, bordered by the contrasts. Eliminating the design's
    # columns leaves the residual sum of squares and, negated, the contrasts' estimates and variances.
    size = n_terms + 1 + len(contrasts)
    products, row = np.empty((size, size, n_grid)), np.empty(n_terms + 1)
    by_subject, precision = np.empty((subject.max() + 1, n_terms + 2, n_grid)), np.empty(n_grid)
    unpaired, log_determinant = np.empty_like(products), np.empty(n_grid)

    for gene in range(len(effects)):
        unpaired[:], by_subject[:], log_determinant[:] = 0, 0, 0
        for contrast in range(len(contrasts)):
            for term in range(n_terms):
                unpaired[n_terms + 1 + contrast, term] = contrasts[contrast, term]
        for sample in range(n_samples):
            for term in range(n_terms):
                row[term] = matrix[sample, term]
            row[n_terms] = effects[gene, sample]
            for point in range(n_grid):
                precision[point] = 1 / (noise[gene, sample] + s2[point] * relative[sample])
                log_determinant[point] -= np.log(precision[point])
                by_subject[subject[sample], n_terms + 1, point] += precision[point]
            for i in range(n_terms + 1):
                for point in range(n_grid):
                    by_subject[subject[sample], i, point] += row[i] * precision[point]
                for j in range(i + 1):
                    for point in range(n_grid):
                        unpaired[i, j, point] += row[i] * row[j] * precision[point]

        for index, ratio in enumerate(ratios):
            products[:] = unpaired
            deviance = log_determinant.copy()
            if ratio > 0:
                _share_within_subjects(products, deviance, by_subject, ratio * s2)
            _eliminate(products, deviance, n_terms)
            for point in range(n_grid):
                log_likelihood[gene, index, point] = -(deviance[point] + products[n_terms, n_terms, point]) / 2
                for contrast in range(len(contrasts)):
                    place = n_terms + 1 + contrast
                    estimate[gene, index, point, contrast] = -products[place, n_terms, point]
                    variance[gene, index, point, contrast] = -products[place, place, point]


@kernel
def _share_within_subjects(products: Floats, deviance: Floats, by_subject: Floats, shared: Floats) -> None:
    """Add a variance that a subject's samples share, by the Sherman-Morrison formula."""
    last, shrinkage = by_subject.shape[1] - 1, np.empty_like(shared)
    for subject in range(len(by_subject)):
        for point in range(len(shared)):
            factor = 1 + shared[point] * by_subject[subject, last, point]
            shrinkage[point] = shared[point] / factor
            deviance[point] += np.log(factor)
        for i in range(last):
            for j in range(i + 1):
                for point in range(len(shared)):
                    products[i, j, point] -= (
                        shrinkage[point] * by_subject[subject, i, point] * by_subject[subject, j, point]
                    )


@kernel
def _eliminate(products: Floats, deviance: Floats, n_terms: int) -> None:
    """Gaussian elimination of the first columns, in the lower triangle."""
    for term in range(n_terms):
        for point in range(len(deviance)):
            deviance[point] += np.log(products[term, term, point])
        for i in range(term + 1, len(products)):
            for j in range(term + 1, i + 1):
                for point in range(len(deviance)):
                    products[i, j, point] -= (
                        products[i, term, point] * products[j, term, point] / products[term, term, point]
                    )
