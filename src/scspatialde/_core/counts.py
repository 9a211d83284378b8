"""Single passes over a sparse matrix of counts, cells by genes."""

import numpy as np
from scipy.sparse import csr_array

from .compute import kernel
from .types import Floats, Ints

MIN_EXPECTED_FOR_RATIO = 10
MIN_GENES_FOR_MEDIAN = 5


def cell_totals(counts: csr_array) -> tuple[Floats, bool]:
    """Each cell's total, and whether every entry is a finite, non-negative whole number."""
    return _cell_totals(counts.indptr, counts.data)


@kernel
def _cell_totals(indptr: np.ndarray, data: np.ndarray) -> tuple[Floats, bool]:
    totals = np.zeros(len(indptr) - 1)
    n_wrong = 0
    for cell in range(len(totals)):
        row = data[indptr[cell] : indptr[cell + 1]]
        total = 0.0
        for entry in range(len(row)):
            value = np.float64(row[entry])
            total += value
            n_wrong += (value < 0) | (value != np.floor(value)) | (value == np.inf)
        totals[cell] = total
    return totals, n_wrong == 0


def sum_by(group: Ints, values: Floats) -> Floats:
    """Sum one value a cell by group."""
    return np.asarray(np.bincount(group, values), dtype=np.float64)


def group_sums(counts: csr_array, group: Ints, n_groups: int) -> Floats:
    """Sum the counts, groups by genes. Cells of group -1 are left out."""
    sums = np.zeros((n_groups, counts.shape[1]))
    _add_rows(counts.indptr, counts.indices, counts.data, group, sums)
    return sums


@kernel
def _add_rows(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, group: Ints, sums: Floats) -> None:
    for cell in range(len(group)):
        if group[cell] >= 0:
            row = sums[group[cell]]
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                row[np.uint32(indices[entry])] += data[entry]


def composition_factors(sums: Floats, depth: Floats) -> Floats:
    """Median-of-ratios factor for each group: what its depth must be multiplied by for the typical gene to agree.

    A few abundant genes that change would otherwise make all others seem to change the opposite way.
    """
    rate = sums / depth[:, None]
    typical = rate.mean(axis=0)
    factors = np.ones(len(sums))
    for group in range(len(sums)):
        # Genes are chosen by expected, not observed, counts, so that shallow groups are not biased upwards.
        usable = typical * depth[group] >= MIN_EXPECTED_FOR_RATIO
        if usable.sum() >= MIN_GENES_FOR_MEDIAN:
            factors[group] = np.median(rate[group, usable] / typical[usable]) or 1.0
    return factors
