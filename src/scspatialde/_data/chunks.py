"""Read a matrix that is on disk or in dask, once, in the order in which it is stored."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from .._core.compute import blocks, progress
from .._core.scratch import Chunk
from .._core.tiles import runs
from .._core.types import Floats, Ints
from .lazy import in_memory, is_dask

#: Stored values, zeros of a dense matrix included.
CHUNK_ENTRIES = 2**23
#: A dask array is read by whole rows if a row of its blocks has no more elements than this.
MAX_ROW_ELEMENTS = 2**27
#: Cells of a sparse dask array that are read at a time grow by at most this factor, as their density is not known.
MAX_GROWTH = 4


def read_genes(source: Any, genes: Ints) -> tuple[sparse.csr_array, Floats]:
    """Return a few distinct genes in all cells, and each cell's total over all genes."""
    totals, parts = np.zeros(source.shape[0]), []
    for cells, span, values in chunks(source):
        totals[cells] += np.asarray(values.sum(axis=1)).ravel()
        inside = np.flatnonzero((genes >= span.start) & (genes < span.stop))
        found = sparse.coo_array(values[:, genes[inside] - span.start].astype(np.float64))
        parts.append((found.data, found.row + cells.start, inside[found.col]))
    value, cell, gene = (np.concatenate(column) for column in zip(*parts, strict=True))
    return sparse.csr_array((value, (cell, gene)), shape=(len(totals), len(genes))), totals


def chunks(source: Any) -> Iterator[Chunk]:
    """Yield parts that cover the matrix, with a progress bar. One that is in memory is a single part."""
    with progress(source.shape[0] * source.shape[1], "Reading", "value", scale=True) as bar:
        for chunk in _chunks(source):
            if not in_memory(chunk.values):
                raise TypeError(
                    f"The matrix has blocks of type {type(chunk.values).__name__}. Make them numpy arrays or scipy "
                    "sparse matrices, as with dask's `map_blocks`."
                )
            yield chunk
            bar.update(chunk.values.shape[0] * chunk.values.shape[1])


def _chunks(source: Any) -> Iterator[Chunk]:
    if in_memory(source):
        return iter([Chunk(slice(0, source.shape[0]), slice(0, source.shape[1]), source)])
    if isinstance(source, CSRDataset | CSCDataset):
        return _sparse_chunks(source)
    return _dask_chunks(source) if is_dask(source) else _dense_chunks(source)


def _sparse_chunks(source: Any) -> Iterator[Chunk]:
    cells, genes = (slice(0, size) for size in source.shape)
    for start, stop in runs(np.diff(source.group["indptr"][:]), CHUNK_ENTRIES):
        if source.format == "csr":
            yield Chunk(slice(start, stop), genes, source[start:stop])
        else:
            yield Chunk(cells, slice(start, stop), source[:, start:stop])


def _dense_chunks(source: Any) -> Iterator[Chunk]:
    """Read an HDF5 or zarr array in whole chunks of its own, so that none is decompressed twice."""
    (n_cells, n_genes), (height, width) = source.shape, getattr(source, "chunks", None) or (1, source.shape[1])
    width = min(n_genes, width * max(CHUNK_ENTRIES // (height * width), 1))
    height *= max(CHUNK_ENTRIES // (height * width), 1)
    for cells in blocks(n_cells, height):
        for genes in blocks(n_genes, width):
            yield Chunk(cells, genes, source[cells, genes])


def _dask_chunks(source: Any) -> Iterator[Chunk]:
    """Compute several small blocks at a time, and each of them once."""
    heights, widths = source.chunks
    widths = [source.shape[1]] if max(heights) * source.shape[1] <= MAX_ROW_ELEMENTS else widths
    ends = np.unique(np.cumsum(heights))
    for first, last in pairwise(np.unique(np.cumsum([0, *widths])).tolist()):
        start, wanted = 0, 1
        while start < source.shape[0]:
            stop = int(ends[np.searchsorted(ends[:-1], start + wanted)])
            values = source[start:stop, first:last].compute()
            yield Chunk(slice(start, stop), slice(first, last), values)
            start, wanted = stop, max(int((stop - start) * min(CHUNK_ENTRIES / max(values.size, 1), MAX_GROWTH)), 1)
