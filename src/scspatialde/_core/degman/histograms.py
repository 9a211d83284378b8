"""Each sample's histogram of each gene. All that follows works on these, and never again on the cells.

A count's level is ``round(log2(count + 1))``. Each level is cut into finer bins, which hold small counts exactly and
larger ones to 8%.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compute import kernel
from ..tiles import Matrix, Tile, tiles
from ..types import Floats, Ints
from .sampling import thin

#: Odd, so that the edges of levels are edges of bins.
BINS_PER_LEVEL = 9
SMALL_BINS = np.rint(BINS_PER_LEVEL * np.log2(np.arange(1024) + 1)).astype(np.int64)


class Cells(NamedTuple):
    """The cells of one comparison. Arrays have a value for each of them, except ``gene_seeds``."""

    matrix: Matrix
    #: As in ``_data.counts.Counts``.
    log_base: float | None
    rows: Ints
    sample: Ints
    #: Random streams follow from these, and so from names and not from positions.
    seeds: NDArray[np.uint64]
    gene_seeds: NDArray[np.uint64]


class Histograms(NamedTuple):
    """Genes by samples by bins."""

    cells: NDArray[np.int32]
    #: The sum of the counts, genes by the two groups by bins.
    sums: Floats


def top_levels(largest: Floats, log_base: float | None) -> Ints:
    """Return a level that no value exceeds, from the largest on the scale of counts."""
    logs = np.log1p(largest) / np.log(log_base or 2)
    return np.rint(logs + 1e-6).astype(np.int64)


def n_bins(top_level: int) -> int:
    """Return how many bins reach to the end of this level."""
    return BINS_PER_LEVEL * top_level + BINS_PER_LEVEL // 2 + 1


def by_level(fine: np.ndarray) -> np.ndarray:
    """Sum the bins, on the last axis, into levels."""
    starts = np.arange(BINS_PER_LEVEL // 2 + 1, fine.shape[-1], BINS_PER_LEVEL)
    return np.add.reduceat(fine, np.append(0, starts), axis=-1)


def count_cells(cells: Cells, genes: slice, group: Ints, keep: Floats, top_level: int) -> Histograms:
    """Thin and count a block of genes. ``group`` has a value a sample, and ``keep`` one a cell."""
    n_genes, width = genes.stop - genes.start, n_bins(top_level)
    found = Histograms(np.zeros((n_genes, len(group), width), dtype=np.int32), np.zeros((n_genes, 2, width)))
    for tile in tiles(cells.matrix, cells.rows, genes):
        if cells.log_base is not None:  # Stand-in counts that have the levels round(value).
            tile = tile._replace(value=2 ** np.rint(tile.value) - 1)
        _count_tile(tile, cells.sample, group, keep, cells.seeds, cells.gene_seeds[genes], found)
    found.cells[:, :, 0] = np.bincount(cells.sample) - found.cells[:, :, 1:].sum(axis=2)
    return found


@kernel
def _count_tile(
    tile: Tile, sample: Ints, group: Ints, keep: Floats, seeds: np.ndarray, gene_seeds: np.ndarray, found: Histograms
) -> None:
    for entry in range(len(tile.value)):
        cell, gene, count = tile.cell[entry], tile.gene[entry], tile.value[entry]
        if keep[cell] < 1:
            count = thin(count, keep[cell], seeds[cell] ^ gene_seeds[gene])
        if count < len(SMALL_BINS):
            place = np.uint64(SMALL_BINS[np.uint64(count)])
        else:
            place = np.uint64(np.rint(BINS_PER_LEVEL * np.log2(count + 1)))
        row = np.uint64(sample[cell])
        found.cells[gene, row, place] += 1
        found.sums[gene, np.uint64(group[row]), place] += count


def bin_values(cells: np.ndarray, sums: Floats) -> Floats:
    """Return the mean count in each bin; 0 in empty ones."""
    return sums / np.maximum(cells, 1)
