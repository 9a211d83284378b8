"""Each sample's sums of each gene's raw counts, before any thinning."""

from typing import NamedTuple

import numpy as np

from ..compute import kernel
from ..tiles import Matrix, Tile, tiles
from ..types import Floats, Ints


class Sums(NamedTuple):
    """Genes by samples, except ``largest``, which has one value a gene."""

    counts: Floats
    squares: Floats
    detected: Floats
    largest: Floats


def sum_samples(matrix: Matrix, cells: Ints, sample: Ints, log_base: float | None) -> Sums:
    """Sum each gene in each sample. Logs are first turned back into counts."""
    sums = np.zeros((sample.max() + 1, matrix.shape[1], 3))
    largest = np.zeros(matrix.shape[1])
    for tile in tiles(matrix, cells):
        _add_tile(tile if log_base is None else tile._replace(value=log_base**tile.value - 1), sample, sums, largest)
    return Sums(sums[:, :, 0].T, sums[:, :, 1].T, sums[:, :, 2].T, largest)


@kernel
def _add_tile(tile: Tile, sample: Ints, sums: Floats, largest: Floats) -> None:
    for entry in range(len(tile.value)):
        row, gene, value = np.uint64(sample[tile.cell[entry]]), tile.gene[entry], tile.value[entry]
        sums[row, gene, 0] += value
        sums[row, gene, 1] += value * value
        sums[row, gene, 2] += value > 0
        largest[gene] = max(largest[gene], value)
