"""Cut one section into compact nodes that are connected along its spatial graph."""

import numpy as np
from scipy.spatial import KDTree

from ..compute import kernel
from ..types import Bools, Floats, Ints

#: The most nodes a section gets, unless the whole study then falls outside ``NODES_PER_STUDY``.
NODES_PER_SECTION = 36
NODES_PER_STUDY = (288, 1152)
#: Fewer nodes than this blur the regions, which is worse than noisy nodes. So a small or shallow section keeps them
#: down to ``FEWEST_CELLS_PER_NODE``, and a large study up to a much larger total.
RESOLVING_NODES, MAX_RESOLVING_TOTAL = 20, 8000
FEWEST_CELLS_PER_NODE = 2
#: Further nodes need this much each.
MIN_CELLS_PER_NODE, MIN_COUNTS_PER_NODE = 10, 300

#: An edge this many times longer than the median bridges a gap in the tissue.
LONG_EDGE = 10
#: At most this share of a section's cells may count as strays.
MAX_STRAY_SHARE = 0.05


def choose_n_nodes(n_cells: Ints, n_counts: Floats) -> Ints:
    """Enough nodes for each section to tell its regions apart, and more if it has the cells and counts for them."""
    total = np.clip(NODES_PER_SECTION * len(n_cells), *NODES_PER_STUDY)
    most = max(max(total, min(RESOLVING_NODES * len(n_cells), MAX_RESOLVING_TOTAL)) // len(n_cells), 1)
    supported = np.minimum(n_cells / MIN_CELLS_PER_NODE, n_counts / MIN_COUNTS_PER_NODE)
    needed = np.minimum(n_cells / FEWEST_CELLS_PER_NODE, RESOLVING_NODES)
    return np.clip(np.maximum(supported, needed), 1, most).astype(np.int64)


def cut_section(xy: Floats, edges: Ints, n_nodes: int) -> Ints:
    """Label distinct positions by node.

    ``edges`` is 2 by n, in either or both directions. Each separate piece of tissue gets its share of the nodes, and
    at least one. Strays, which the graph leaves alone or in tiny groups, join the node of the nearest other cell.
    """
    edges = _drop_long_edges(xy, edges)
    piece = _components(edges, len(xy))
    node_size = len(xy) / n_nodes
    stray = _is_stray(np.bincount(piece), node_size)[piece]

    node = np.full(len(xy), -1)
    kept = np.flatnonzero(~stray)
    kept = kept[np.argsort(piece[kept], kind="stable")]
    pieces = np.split(kept, np.flatnonzero(np.diff(piece[kept])) + 1)
    tiles = [tile for cells in pieces for tile in _bisect(xy, cells, round(len(cells) / node_size))]
    for label, tile in enumerate(tiles):
        node[tile] = label

    _reconnect(node, xy, edges)
    if stray.any():
        node[stray] = node[kept[KDTree(xy[kept]).query(xy[stray])[1]]]
    return node


def _drop_long_edges(xy: Floats, edges: Ints) -> Ints:
    if edges.shape[1] == 0:
        return edges
    squared = sum((axis[edges[0]] - axis[edges[1]]) ** 2 for axis in np.ascontiguousarray(xy.T))
    return np.compress(squared <= LONG_EDGE**2 * np.median(squared), edges, axis=1)


def _components(edges: Ints, n_cells: int) -> Ints:
    """Label the cells as scipy's ``connected_components`` does, which is slower and keeps other threads waiting."""
    first = np.arange(n_cells)
    _join(np.ascontiguousarray(edges, dtype=np.int64), first)
    return (np.cumsum(first == np.arange(n_cells)) - 1)[first]


@kernel
def _join(edges: Ints, parent: Ints) -> None:
    """Point each cell to the first of its component, by union-find. A parent never comes after its child."""
    for edge in range(edges.shape[1]):
        one, other = edges[0, edge], edges[1, edge]
        while parent[one] != parent[other]:
            if parent[one] < parent[other]:
                one, other = other, one
            above, parent[one] = parent[one], parent[other]
            one = above
    for cell in range(len(parent)):
        parent[cell] = parent[parent[cell]]


def _is_stray(piece_size: Ints, node_size: float) -> Bools:
    ascending = np.sort(piece_size)
    cells_up_to_size = np.cumsum(ascending)[np.searchsorted(ascending, piece_size, side="right") - 1]
    return (piece_size < node_size / 4) & (cells_up_to_size <= MAX_STRAY_SHARE * piece_size.sum())


def _bisect(xy: Floats, cells: Ints, n_tiles: int) -> list[Ints]:
    """Split across the long axis until there are ``n_tiles`` of equal size. Units and rotation do not matter."""
    n_tiles = min(n_tiles, len(cells))
    if n_tiles <= 1:
        return [cells]
    centred = xy.take(cells, axis=0)
    centred -= np.ones(len(cells)) @ centred / len(cells)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    if (along * along) @ along < 0:  # The axis has no sign of its own.
        along = -along
    n_first = n_tiles // 2
    cut = len(cells) * n_first // n_tiles
    order = cells[np.argpartition(along, cut)]
    return _bisect(xy, order[:cut], n_first) + _bisect(xy, order[cut:], n_tiles - n_first)


def _reconnect(node: Ints, xy: Floats, edges: Ints) -> None:
    """Keep the largest connected part of each tile, and grow those along the graph over the other parts."""
    part = _components(np.compress(node[edges[0]] == node[edges[1]], edges, axis=1), len(node))
    size = np.bincount(part)
    tile_of_part = np.empty(len(size), dtype=np.int64)
    tile_of_part[part] = node
    # Small tiles often have equal parts. The more central one is kept, whichever way the section is turned.
    by_size = np.lexsort([np.bincount(part, ((xy - xy.mean(axis=0)) ** 2).sum(axis=1)), -size])
    is_largest = np.zeros(len(size), dtype=bool)
    is_largest[by_size[np.unique(tile_of_part[by_size], return_index=True)[1]]] = True
    node[~is_largest[part]] = -1

    loose = node < 0
    edges = np.compress(loose[edges[0]] | loose[edges[1]], edges, axis=1)
    source, target = np.hstack([edges, edges[::-1]])
    while (frontier := (node[source] >= 0) & (node[target] < 0)).any():
        np.maximum.at(node, target[frontier], node[source[frontier]])
