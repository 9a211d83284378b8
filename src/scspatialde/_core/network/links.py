"""Links between alike nodes, and how far two sets of nodes are from having alike ones."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..types import Floats, Ints

#: A node is foreign to an arm if it is this many times further from it than nine in ten of the arm's nodes are apart.
FOREIGN_DISTANCE = 2.0


def nearest_links(features: Floats, n_neighbors: int) -> csr_array:
    """Symmetric 0/1 adjacency: two nodes are linked if either is among the other's nearest."""
    n_nodes = len(features)
    nearest = KDTree(features).query(features, k=range(1, min(n_neighbors + 1, n_nodes) + 1))[1]
    node, other = np.repeat(np.arange(n_nodes), nearest.shape[1]), nearest.ravel()
    links = csr_array((node != other, (node, other)), shape=(n_nodes, n_nodes))
    return (links + links.T).astype(np.float64)


def join_components(links: csr_array, features: Floats) -> csr_array:
    """Add the shortest links that make the network one piece.

    The field sums to zero in each piece, which would deny that separate pieces can differ in expression.
    """
    while (found := connected_components(links, directed=False))[0] > 1:
        in_smallest = found[1] == np.bincount(found[1]).argmin()
        inside, outside = np.flatnonzero(in_smallest), np.flatnonzero(~in_smallest)
        distance, nearest = KDTree(features[outside]).query(features[inside])
        pair = [inside[distance.argmin()], outside[nearest[distance.argmin()]]]
        links = links + csr_array((np.ones(2), (pair, pair[::-1])), shape=links.shape)
    return links


def tissue_gap(features: Floats, first: Floats, second: Floats) -> float:
    """Measure the part of the difference between two arms' tissue that the field has to extrapolate.

    ``first`` and ``second`` weigh the nodes. The result is the length of the mean offset from a node to the nearest one
    of the other arm: near 0 if the arms hold the same regions in any proportions, and near 1 if they share none.
    """

    def mean_offset(own: Floats, other: Floats) -> Floats:
        candidates = features[other > 0]
        return np.average(features - candidates[KDTree(candidates).query(features)[1]], axis=0, weights=own)

    return float(np.linalg.norm(mean_offset(first, second) - mean_offset(second, first)) / 2)


def foreign_variance(features: Floats, first: Floats, second: Floats, subject: Ints) -> float:
    """Return how much further, squared, a node is from the other arm than from the other subjects of its own.

    ``first`` and ``second`` weigh the nodes. Unlike in ``tissue_gap``, offsets in opposite directions do not cancel.
    """
    excess, weight = np.zeros((2, len(features)))
    for own, other in ((first, second), (second, first)):
        across = KDTree(features[other > 0])
        for each in np.unique(subject[own > 0]):
            nodes, peers = (own > 0) & (subject == each), (own > 0) & (subject != each)
            if peers.any():
                far, near = (tree.query(features[nodes])[0] for tree in (across, KDTree(features[peers])))
                excess[nodes], weight[nodes] = far**2 - near**2, own[nodes] / own.sum()
    return max(float(np.average(excess, weights=weight)), 0.0) if weight.any() else 0.0


def lacking_share(features: Floats, own: Floats, other: Floats) -> float:
    """Return the share of the ``other`` arm's tissue that has no like in an arm. Both weigh the nodes."""
    if np.count_nonzero(own) < 2:
        return np.nan
    tree = KDTree(features[own > 0])
    usual = np.quantile(tree.query(tree.data, k=[2])[0], 0.9)
    return float(np.average(tree.query(features)[0] > FOREIGN_DISTANCE * usual, weights=other))
