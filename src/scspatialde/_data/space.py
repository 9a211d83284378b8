"""Read coordinates and stored spatial graphs, and find cells' neighbours."""

import threading
import warnings

import numpy as np
from anndata import AnnData
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from .._core.types import Bools, Floats, Ints
from .lazy import loaded
from .options import suggest

SQUIDPY_GRAPH = "spatial_connectivities"
N_SPATIAL_NEIGHBORS = 6
#: Here and in scikit-learn, the search swaps the warning filters, which all threads share.
_SEARCH_LOCK = threading.Lock()


def read_coordinates(adata: AnnData, spatial_key: str, needed: Bools) -> Floats:
    """Return two or three coordinates a cell, which must be finite for the ``needed`` cells."""
    if spatial_key not in adata.obsm:
        raise KeyError(
            f"No coordinates in `adata.obsm[{spatial_key!r}]`. Store them there, as in "
            f"`adata.obsm['spatial'] = adata.obs[['x', 'y']].to_numpy()`, or pass `spatial_key`. "
            f"`obsm` has {list(adata.obsm)}."
        )
    expected = f"`adata.obsm[{spatial_key!r}]` must hold two or three numeric columns of coordinates"
    try:
        xy = np.asarray(adata.obsm[spatial_key], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}, in an array or a DataFrame.") from error
    if xy.shape[1:] not in ((2,), (3,)):
        raise ValueError(f"{expected}; its shape is {xy.shape}.")
    if n_missing := (needed & ~np.isfinite(xy).all(axis=1)).sum():
        raise ValueError(f"{expected}; they are missing or infinite for {n_missing} cells. Remove those cells.")
    return xy


def read_graph(adata: AnnData, connectivity_key: str | None) -> csr_array | None:
    """Return the named graph of ``obsp``; with no name, squidpy's if it is there."""
    if connectivity_key is not None and connectivity_key not in adata.obsp:
        raise KeyError(
            f"No graph in `adata.obsp[{connectivity_key!r}]`. {suggest(connectivity_key, adata.obsp)} "
            "Leave `connectivity_key` out to have one built."
        )
    graph = adata.obsp.get(connectivity_key or SQUIDPY_GRAPH)
    return None if graph is None else csr_array(loaded(graph))


def distinct_positions(xy: Floats) -> tuple[Floats, Ints]:
    """Return the distinct positions, sorted so that the order of cells cannot matter, and each cell's position."""
    order = np.lexsort(xy.T)
    ordered = xy[order]
    is_new = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    position = np.empty(len(xy), dtype=np.int64)
    position[order] = np.cumsum(is_new) - 1
    return ordered[is_new], position


def stored_edges(graph: csr_array, cells: Ints, position: Ints) -> Ints:
    """Return the edges among ``cells``, as pairs of their positions. Edges that leave the section are dropped."""
    edges = position[np.array(graph[cells][:, cells].nonzero())]
    return edges[:, edges[0] != edges[1]]


def nearest_edges(xy: Floats) -> Ints:
    """Return the edges of squidpy's default graph, ties aside. scipy finds them twice as fast, and on any thread."""
    centred, cell = xy - xy.mean(axis=0), np.arange(len(xy))
    ranks = range(1, min(N_SPATIAL_NEIGHBORS + 1, len(xy)) + 1)
    nearest = KDTree(centred, balanced_tree=False).query(centred, k=ranks)[1]
    # Among cells in one place, a cell need not be its own nearest.
    others = np.where(nearest[:, 1:] == cell[:, None], nearest[:, :1], nearest[:, 1:])
    return np.array([np.repeat(cell, others.shape[1]), others.ravel()])


def nearest_neighbors(xy: Floats, n_neighbors: int) -> Ints:
    """Return each cell's neighbours in squidpy's nearest-neighbour graph, a row each."""
    with _SEARCH_LOCK:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # squidpy is slow to import, and warns of its own dependencies.
            from squidpy.gr.neighbors import KNNBuilder

        graph, _ = KNNBuilder(n_neighs=n_neighbors).build(xy - xy.mean(axis=0))
    return graph.nonzero()[1].astype(np.int64).reshape(len(xy), n_neighbors)
