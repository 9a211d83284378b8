"""A copy of a matrix in a temporary file, laid out so that any genes of any group of cells are quick to read.

Storage that is rows first would otherwise be read whole for each block of genes, and a dask graph computed as often.
"""

import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .compute import in_threads
from .counts import members
from .tiles import Tile, Tiled, runs, select, take, without_repeats
from .types import Ints

#: A smaller copy stays in memory.
SPOOL_BYTES = 2**26
#: Chunks that are in memory at a time.
MAX_CHUNKS = 4
MIN_JOINED_ENTRIES = 2**22


class Chunk(NamedTuple):
    """A part of a matrix, in memory."""

    cells: slice
    genes: slice
    values: np.ndarray | sparse.sparray


class _Piece(NamedTuple):
    """One group's cells of one chunk, stored by columns: the pointers, then the row numbers, then the values."""

    cells: Ints
    genes: slice
    n_entries: int
    row_type: np.dtype
    value_type: np.dtype
    offset: int = 0


class Scratch(Tiled):
    """Cells by genes, without the zeros. ``group`` has a label for each cell, from -1 up."""

    def __init__(self, shape: tuple[int, int], chunks: Iterable[Chunk], group: Ints, n_jobs: int) -> None:
        self.shape, self._group = shape, group + 1
        self._pieces: dict[int, list[_Piece]] = defaultdict(list)
        self._file, self._lock = tempfile.SpooledTemporaryFile(SPOOL_BYTES), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

        @cache  # All chunks of storage that is columns first have the same cells.
        def groups_of(start: int, stop: int) -> list[Ints]:
            return [own + start for own in members(group[start:stop])]

        tasks = ((chunk, groups_of(chunk.cells.start, chunk.cells.stop)) for chunk in _as_sparse(chunks))
        for pieces in in_threads(lambda task: _by_columns(*task), tasks, min(n_jobs, MAX_CHUNKS), lazily=True):
            for piece, arrays in pieces:
                self._pieces[int(self._group[piece.cells[0]])].append(piece._replace(offset=self._file.tell()))
                self._write(*arrays)

    def tiles(self, cells: Ints, genes: slice) -> Iterator[Tile]:
        """Read only the pieces that hold some of these cells and genes."""
        for group in np.flatnonzero(np.bincount(self._group[cells])):
            known, position = None, np.empty(0)
            for piece in self._pieces[int(group)]:
                start, stop = max(genes.start, piece.genes.start), min(genes.stop, piece.genes.stop)
                if start >= stop:
                    continue
                if piece.cells is not known:
                    known, position = piece.cells, _positions(piece.cells, cells)
                if position.max() >= 0:
                    yield from self._read_piece(piece, start, stop, position, genes.start)

    def _read_piece(self, piece: _Piece, start: int, stop: int, position: np.ndarray, first: int) -> Iterator[Tile]:
        pointer_type = np.min_scalar_type(piece.n_entries)
        pointers = self._read(piece.offset, pointer_type, start - piece.genes.start, stop - piece.genes.start + 1)
        rows_at = piece.offset + pointer_type.itemsize * (piece.genes.stop - piece.genes.start + 1)
        values_at = rows_at + piece.row_type.itemsize * piece.n_entries
        for low, high in runs(lengths := np.diff(pointers).astype(np.int64)):
            row = self._read(rows_at, piece.row_type, pointers[low], pointers[high]).astype(np.uint32)
            value = self._read(values_at, piece.value_type, pointers[low], pointers[high]).astype(np.float64)
            gene = np.repeat(np.arange(start + low - first, start + high - first, dtype=np.uint32), lengths[low:high])
            gene, cell, value = select(gene, row, value, position)
            yield Tile(cell, gene, value)

    def _write(self, *arrays: np.ndarray) -> None:
        try:
            for array in arrays:
                self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The working copy of the matrix could not be written to {tempfile.gettempdir()!r}: {error}. It takes "
                "about 4 to 12 bytes for each value that is not 0. Set `tempfile.tempdir` to a folder with room."
            ) from error

    def _read(self, offset: int, dtype: np.dtype, start: int, stop: int) -> np.ndarray:
        with self._lock:
            self._file.seek(offset + int(start) * dtype.itemsize)
            return np.frombuffer(self._file.read(int(stop - start) * dtype.itemsize), dtype)


def _as_sparse(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Drop the zeros of dense chunks, and join what is left of consecutive ones, as each piece has a fixed cost."""
    held: list[Chunk] = []

    def joined() -> Chunk:
        cells = slice(held[0].cells.start, held[-1].cells.stop)
        return Chunk(cells, held[0].genes, sparse.vstack([each.values for each in held], format="csr"))

    for chunk in chunks:
        follows = held and (chunk.cells.start, chunk.genes) == (held[-1].cells.stop, held[-1].genes)
        if held and (not follows or sum(each.values.size for each in held) >= MIN_JOINED_ENTRIES):
            yield joined()
            held.clear()
        if not isinstance(chunk.values, np.ndarray):
            yield chunk
        else:
            held.append(chunk._replace(values=take(np.asarray(chunk.values), *map(np.arange, chunk.values.shape))))
    if held:
        yield joined()


def _by_columns(chunk: Chunk, groups: list[Ints]) -> list[tuple[_Piece, list[np.ndarray]]]:
    """Return a piece for each group's cells, and its arrays."""
    rows, pieces = sparse.csr_array(chunk.values) if len(groups) > 1 else chunk.values, []
    for own in groups:
        columns = without_repeats(sparse.csc_array(rows[own - chunk.cells.start] if len(groups) > 1 else rows))
        row, values = columns.indices.astype(np.min_scalar_type(len(own))), _compact(columns.data)
        piece = _Piece(own, chunk.genes, len(row), row.dtype, values.dtype)
        pieces.append((piece, [columns.indptr.astype(np.min_scalar_type(len(row))), row, values]))
    return pieces


def _compact(values: np.ndarray) -> np.ndarray:
    """Return the values in two or four bytes each, if that changes none."""
    with np.errstate(invalid="ignore", over="ignore"):
        smaller = (values.astype(dtype) for dtype in (np.uint16, np.float32))
        return next((each for each in smaller if np.array_equal(each, values)), values)


def _positions(cells: Ints, chosen: Ints) -> np.ndarray:
    """Return where each cell is among the chosen ones, or -1. Both are in order."""
    low, high = np.searchsorted(chosen, [cells[0], cells[-1] + 1])
    if np.array_equal(chosen[low:high], cells):
        return np.arange(low, high, dtype=np.int32)
    found = np.minimum(low + np.searchsorted(chosen[low:high], cells), len(chosen) - 1)
    return np.where(chosen[found] == cells, found, -1).astype(np.int32)
