"""Read a matrix of cells by genes in small pieces, so that no format or type needs a whole copy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .compute import blocks, in_threads, kernel
from .types import Floats, Ints

#: Few enough to stay in the processor's cache.
TILE_ENTRIES = 2**15
#: A pass is shared among threads in parts of at least this size. More parts would wait for the interpreter.
MIN_PART_ELEMENTS, MAX_PARTS = 2**22, 4


class Tile(NamedTuple):
    """All entries that are not 0, and any stored zeros. Cells and genes are numbered among the chosen ones."""

    cell: NDArray[np.uint32]
    gene: NDArray[np.uint32]
    value: Floats


class Tiled(ABC):
    """A matrix that is not an array in memory."""

    shape: tuple[int, int]

    @abstractmethod
    def tiles(self, cells: Ints, genes: slice) -> Iterator[Tile]:
        """Do as :func:`tiles` does."""


#: Sparse ones have sorted indices and no repeated entry.
type Matrix = np.ndarray | sparse.csr_array | sparse.csc_array | Tiled


class Rescaled(Tiled):
    """A matrix with each gene in its own ``unit``. With a ``log_base``, it holds logs of 1 plus the values."""

    def __init__(self, matrix: Matrix, log_base: float | None, unit: Floats) -> None:
        self.shape, self._matrix, self._log_base, self._unit = matrix.shape, matrix, log_base, unit

    def tiles(self, cells: Ints, genes: slice) -> Iterator[Tile]:
        """Convert each tile as it is read."""
        for tile in tiles(self._matrix, cells, genes):
            value = tile.value if self._log_base is None else np.expm1(tile.value * np.log(self._log_base))
            yield tile._replace(value=value / self._unit[genes].take(tile.gene))


def tiles(matrix: Matrix, cells: Ints | None = None, genes: slice | None = None) -> Iterator[Tile]:
    """Yield all entries of the chosen cells, which must be in order, and genes."""
    cells = np.arange(matrix.shape[0]) if cells is None else cells
    genes = slice(0, matrix.shape[1]) if genes is None else genes
    n_genes = genes.stop - genes.start
    if isinstance(matrix, Tiled):
        yield from matrix.tiles(cells, genes)
        return
    if isinstance(matrix, np.ndarray):
        for rows in blocks(len(cells), max(TILE_ENTRIES // n_genes, 1)):
            yield Tile(*_dense_entries(np.ascontiguousarray(matrix[cells[rows], genes], dtype=np.float64), rows.start))
        return

    by_cell, chosen_genes = matrix.format == "csr", np.arange(genes.start, genes.stop)
    lines, across = (cells, chosen_genes) if by_cell else (chosen_genes, cells)
    low, high = int(across[0]), int(across[-1])
    position = np.full(high - low + 1, -1, dtype=np.int32)
    position[across - low] = np.arange(len(across))
    starts, stops = _spans(matrix.indptr, matrix.indices, lines, low, high)
    for first, last in runs(stops - starts):
        line, other, value = _sparse_entries(matrix.indices, matrix.data, starts, stops, first, last, low)
        if len(across) < len(position):
            line, other, value = select(line, other, value, position)
        yield Tile(line, other, value) if by_cell else Tile(other, line, value)


def visit_genes(visit: Callable[[Tile, slice], object], matrix: Matrix, cells: Ints | None, n_jobs: int) -> None:
    """Call ``visit`` on each tile and the genes that it numbers. Each thread has its own genes."""

    def work(genes: slice) -> None:
        for tile in tiles(matrix, cells, genes):
            visit(tile, genes)

    n_parts = min(n_jobs, _n_parts(matrix.shape[0] if cells is None else len(cells), matrix.shape[1]))
    list(in_threads(work, blocks(matrix.shape[1], math.ceil(matrix.shape[1] / n_parts)), n_jobs))


def map_cells[Result](
    work: Callable[[Iterator[Tile], int], Result], matrix: Matrix, cells: Ints, n_jobs: int
) -> list[Result]:
    """Run ``work`` on the tiles and the number of each run of cells. The runs do not depend on ``n_jobs``."""
    parts = blocks(len(cells), math.ceil(len(cells) / _n_parts(len(cells), matrix.shape[1])))
    return list(in_threads(lambda part: work(tiles(matrix, cells[part]), part.stop - part.start), parts, n_jobs))


def _n_parts(n_cells: int, n_genes: int) -> int:
    return min(math.ceil(n_cells * n_genes / MIN_PART_ELEMENTS), MAX_PARTS)


def without_repeats(matrix: sparse.csr_array | sparse.csc_array) -> sparse.csr_array | sparse.csc_array:
    """Return the matrix if its indices are sorted and distinct, and otherwise such a copy."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def runs(lengths: Ints, size: int = TILE_ENTRIES) -> Iterator[tuple[int, int]]:
    """Yield the starts and stops of runs of rows or columns that together hold about ``size`` entries."""
    return pairwise([0, *(np.flatnonzero(np.diff(np.cumsum(lengths) // size)) + 1).tolist(), len(lengths)])


def take(matrix: Matrix, cells: Ints, genes: Ints) -> sparse.csr_array:
    """Copy some cells, in any order, and some genes, in order, without stored zeros."""
    order, span = np.argsort(cells), slice(int(genes[0]), int(genes[-1]) + 1)
    position = np.full(span.stop - span.start, -1, dtype=np.int32)
    position[genes - span.start] = np.arange(len(genes))
    parts = [select(*tile, position) for tile in tiles(matrix, cells[order], span)]
    cell, gene, value = (np.concatenate(column) for column in zip(*parts, strict=True))
    values = sparse.csr_array((value, (cell.view(np.int32), gene.view(np.int32))), shape=(len(cells), len(genes)))
    values.eliminate_zeros()
    return values[np.argsort(order)]


@kernel
def _dense_entries(rows: Floats, first_cell: int) -> tuple[np.ndarray, np.ndarray, Floats]:
    cell, gene, value = np.empty(rows.size, np.uint32), np.empty(rows.size, np.uint32), np.empty(rows.size)
    n = 0
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            # Writing first and then deciding avoids a branch that cannot be predicted.
            cell[n], gene[n], value[n] = first_cell + row, column, rows[row, column]
            n += rows[row, column] != 0
    return cell[:n], gene[:n], value[:n]


@kernel
def _spans(indptr: np.ndarray, indices: np.ndarray, lines: Ints, low: int, high: int) -> tuple[Ints, Ints]:
    """Find where each row or column has its entries with indices from ``low`` to ``high``."""
    starts, stops = np.empty(len(lines), np.int64), np.empty(len(lines), np.int64)
    for number, line in enumerate(lines):
        start, stop = indptr[line], indptr[line + 1]
        starts[number] = _bisect(indices, start, stop, low)
        stops[number] = _bisect(indices, starts[number], stop, high + 1)
    return starts, stops


@kernel
def _bisect(indices: np.ndarray, start: int, stop: int, target: int) -> int:
    while start < stop:
        middle = (start + stop) // 2
        if indices[middle] < target:
            start = middle + 1
        else:
            stop = middle
    return start


@kernel
def _sparse_entries(
    indices: np.ndarray, data: np.ndarray, starts: Ints, stops: Ints, first: int, last: int, low: int
) -> tuple[np.ndarray, np.ndarray, Floats]:
    size = (stops[first:last] - starts[first:last]).sum()
    line, other, value = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size)
    done = np.uint64(0)
    for number in range(first, last):
        # Unsigned positions need no check for wrapping, which lets the loop be vectorised.
        start, length = np.uint64(starts[number]), np.uint64(stops[number] - starts[number])
        for step in range(length):
            line[done + step], other[done + step] = number, indices[start + step] - low
            value[done + step] = data[start + step]
        done += length
    return line, other, value


@kernel
def select(
    line: np.ndarray, other: np.ndarray, value: Floats, position: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Floats]:
    """Renumber ``other`` by ``position``, and drop the entries whose position is -1."""
    n = 0
    for entry in range(len(value)):
        place = position[other[entry]]
        line[n], other[n], value[n] = line[entry], place, value[entry]
        n += place >= 0
    return line[:n], other[:n], value[:n]
