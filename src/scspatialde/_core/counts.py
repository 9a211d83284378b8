"""Single passes over a matrix of counts, cells by genes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .compute import kernel
from .tiles import Matrix, Tile, map_cells, visit_genes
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


def survey(matrix: Matrix, n_jobs: int = 1) -> Survey:
    """Look at every entry once."""
    ones = np.ones(matrix.shape[1])

    def look(part: Iterator[Tile], n_cells: int) -> Survey:
        totals, smallest, largest, fraction = np.zeros(n_cells), 0.0, 0.0, 0.0
        for tile in part:
            smallest, largest = tile.value.min(initial=smallest), tile.value.max(initial=largest)
            if not fraction and (fractional := tile.value != np.floor(tile.value)).any():
                fraction = float(tile.value[fractional.argmax()])
            _add_to_totals(tile, ones, totals)
        return Survey(totals, smallest, largest, fraction)

    totals, smallest, largest, fractions = zip(
        *map_cells(look, matrix, np.arange(matrix.shape[0]), n_jobs), strict=True
    )
    return Survey(
        np.concatenate(totals), float(np.min(smallest)), float(np.max(largest)), next(filter(None, fractions), 0.0)
    )


def weighted_totals(matrix: Matrix, cells: Ints, weight: Floats, n_jobs: int) -> Floats:
    """Sum each cell's entries, each times its gene's weight."""

    def add(part: Iterator[Tile], n_cells: int) -> Floats:
        totals = np.zeros(n_cells)
        for tile in part:
            _add_to_totals(tile, weight, totals)
        return totals

    return np.concatenate(map_cells(add, matrix, cells, n_jobs))


@kernel
def _add_to_totals(tile: Tile, weight: Floats, totals: Floats) -> None:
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


def group_sums(counts: Matrix, group: Ints, n_groups: int, n_jobs: int = 1, cells: Ints | None = None) -> Floats:
    """Sum the counts of some ``cells`` or of all, groups by genes. Cells of group -1 are left out."""
    sums = np.zeros((n_groups, counts.shape[1]))
    visit_genes(lambda tile, genes: _add_to_groups(tile, group, np.uint32(genes.start), sums), counts, cells, n_jobs)
    return sums


@kernel
def _add_to_groups(tile: Tile, group: Ints, first_gene: np.uint32, sums: Floats) -> None:
    for entry in range(len(tile.value)):
        row = group[tile.cell[entry]]
        if row >= 0:
            sums[np.uint64(row), first_gene + tile.gene[entry]] += tile.value[entry]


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
