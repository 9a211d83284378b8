"""Each sample's sums of each gene's raw counts, before any thinning."""

from typing import NamedTuple

import numpy as np

from ..compute import kernel
from ..tiles import Matrix, Tile, visit_genes
from ..types import Floats, Ints


class Sums(NamedTuple):
    """Genes by samples, except ``largest``, which has one value a gene."""

    counts: Floats
    squares: Floats
    detected: Floats
    largest: Floats


def sum_samples(matrix: Matrix, cells: Ints, sample: Ints, log_base: float | None, n_jobs: int = 1) -> Sums:
    """Sum each gene in each sample. Logs are first turned back into counts."""
    sums = np.zeros((sample.max() + 1, matrix.shape[1], 3))
    largest = np.zeros(matrix.shape[1])

    def add(tile: Tile, genes: slice) -> None:
        tile = tile if log_base is None else tile._replace(value=log_base**tile.value - 1)
        _add_tile(tile, sample, np.uint32(genes.start), sums, largest)

    visit_genes(add, matrix, cells, n_jobs)
    return Sums(sums[:, :, 0].T, sums[:, :, 1].T, sums[:, :, 2].T, largest)


@kernel
def _add_tile(tile: Tile, sample: Ints, first_gene: np.uint32, sums: Floats, largest: Floats) -> None:
    for entry in range(len(tile.value)):
        row, gene, value = np.uint64(sample[tile.cell[entry]]), first_gene + tile.gene[entry], tile.value[entry]
        sums[row, gene, 0] += value
        sums[row, gene, 1] += value * value
        sums[row, gene, 2] += value > 0
        largest[gene] = max(largest[gene], value)
