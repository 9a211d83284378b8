"""Merge alike nodes: into coarser ones for a subset of the cells, or into the communities of the whole network."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ..counts import indicator, members, sum_by
from ..types import Floats, Ints
from .alignment import align_sections
from .links import join_components, nearest_links

#: Merging leaves a sample at least this many nodes, which still tell its regions apart.
MIN_NODES = 10
MAX_COMMUNITIES = 8
#: There are as few communities as explain this share of the features' variance.
EXPLAINED = 0.9


def network_of(
    node: Ints, sample: Ints, size: Ints, features: Floats, links: csr_array, *, realign: bool
) -> tuple[Ints, Floats, csr_array]:
    """Return a network for some of the cells: each node's place in it, its features and its links.

    ``node`` and ``sample`` are those of the chosen cells, and ``size`` counts all cells of each node. A sample that has
    a share p of its nodes' cells keeps the square root of p of those nodes. Empty nodes stand for the nearest other.
    With ``realign``, the samples' shifts are removed again: a change in one region is no shift of the whole section.
    """
    n_chosen, owner = np.bincount(node, minlength=len(size)), np.zeros(len(size), dtype=np.int64)
    np.maximum.at(owner, node, sample)
    used, merged, n_made = np.flatnonzero(n_chosen), np.full(len(size), -1), 0
    n_nodes = []
    # In the order of the nodes, so that the names of samples do not matter.
    for nodes in sorted((used[each] for each in members(owner[used])), key=min):
        wanted = max(np.ceil(len(nodes) * np.sqrt(n_chosen[nodes].sum() / size[nodes].sum())), MIN_NODES)
        labels = np.arange(len(nodes))
        if wanted < len(nodes):
            labels = hierarchy.fcluster(hierarchy.ward(features[nodes]), wanted, "maxclust") - 1
        merged[nodes], n_made = n_made + labels, n_made + int(labels.max()) + 1
        n_nodes.append(labels.max() + 1)
    if n_made == len(size) and not realign:
        return np.arange(n_made), features, links

    weights = indicator(merged[used], n_made).T * n_chosen[used]
    coarse = weights @ features[used] / weights.sum(axis=1)[:, None]
    merged[merged < 0] = KDTree(coarse).query(features[merged < 0])[1]
    if realign:
        coarse = align_sections(coarse, np.repeat(np.arange(len(n_nodes)), n_nodes))
    # Every node has at least as many links as it was given neighbours.
    return merged, coarse, join_components(nearest_links(coarse, max(np.diff(links.indptr).min(), 1)), coarse)


def communities(features: Floats, links: csr_array, size: Ints) -> Ints:
    """Label the nodes by Ward's clustering along the links. The community with the most cells is 0."""
    from sklearn.cluster import ward_tree

    if len(features) < 2:
        return np.zeros(len(features), dtype=np.int64)
    children = ward_tree(features, connectivity=links)[0]
    steps = np.arange(len(children), dtype=np.float64)
    tree, total = np.column_stack([children, steps, np.full_like(steps, 2)]), features.var(axis=0).sum() * len(features)
    for n_communities in range(2, MAX_COMMUNITIES + 1):
        labels = hierarchy.fcluster(tree, n_communities, "maxclust") - 1
        between = ((indicator(labels, labels.max() + 1).T @ features) ** 2).sum(axis=1) @ (1 / np.bincount(labels))
        if between >= EXPLAINED * total:
            break
    return np.argsort(np.argsort(-sum_by(labels, size.astype(np.float64)), kind="stable"))[labels]
