"""Single passes over a matrix of counts, cells by genes."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .compute import kernel
from .tiles import Matrix, Tile, tiles
from .types import Floats, Ints

#: A gene is tested if it is detected in this many cells.
MIN_CELLS = 3
MIN_EXPECTED_FOR_RATIO = 10
MIN_GENES_FOR_MEDIAN = 5


class Survey(NamedTuple):
    """What a matrix holds."""

    #: One a cell.
    totals: Floats
    #: NaN if any entry is.
    smallest: float
    largest: float
    #: An entry that is not a whole number, or 0 if there is none.
    fraction: float

    @property
    def are_counts(self) -> bool:
        """Whether every entry is a finite, non-negative whole number."""
        return self.smallest >= 0 and self.largest < np.inf and self.fraction == 0


def survey(matrix: Matrix) -> Survey:
    """Look at every entry once."""
    totals, ones, smallest, largest, fraction = np.zeros(matrix.shape[0]), np.ones(matrix.shape[1]), 0.0, 0.0, 0.0
    for tile in tiles(matrix):
        smallest, largest = tile.value.min(initial=smallest), tile.value.max(initial=largest)
        if not fraction and (fractional := tile.value != np.floor(tile.value)).any():
            fraction = float(tile.value[fractional.argmax()])
        add_to_totals(tile, ones, totals)
    return Survey(totals, float(smallest), float(largest), fraction)


@kernel
def add_to_totals(tile: Tile, weight: Floats, totals: Floats) -> None:
    """Add each entry, times its gene's weight, to its cell's total."""
    cell, total = np.uint32(0), 0.0
    for entry in range(len(tile.value)):
        # Summing a run of one cell's entries in a register is three times as fast.
        if tile.cell[entry] != cell:
            totals[cell] += total
            cell, total = tile.cell[entry], 0.0
        total += weight[tile.gene[entry]] * tile.value[entry]
    totals[cell] += total


def members(label: Ints) -> list[Ints]:
    """Return the positions of each label that occurs, in order."""
    order = np.argsort(label, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(label[order])) + 1)


def sum_by(group: Ints, values: Floats) -> Floats:
    """Sum one value a cell by group."""
    return np.asarray(np.bincount(group, values), dtype=np.float64)


def indicator(labels: Ints, n_labels: int) -> csr_array:
    """Return items by labels, with 1 where the item has the label."""
    return csr_array((np.ones(len(labels)), (np.arange(len(labels)), labels)), shape=(len(labels), n_labels))


def group_sums(counts: Matrix, group: Ints, n_groups: int, cells: Ints | None = None) -> Floats:
    """Sum the counts of some ``cells`` or of all, groups by genes. Cells of group -1 are left out."""
    sums = np.zeros((n_groups, counts.shape[1]))
    for tile in tiles(counts, cells):
        _add_to_groups(tile, group, sums)
    return sums


@kernel
def _add_to_groups(tile: Tile, group: Ints, sums: Floats) -> None:
    for entry in range(len(tile.value)):
        row = group[tile.cell[entry]]
        if row >= 0:
            sums[np.uint64(row), tile.gene[entry]] += tile.value[entry]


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
