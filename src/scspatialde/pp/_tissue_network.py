from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from .._core.compute import in_threads, progress
from .._core.counts import group_sums
from .._core.network.features import blind_components, plain_components
from .._core.network.links import join_components, nearest_links
from .._core.network.partition import choose_n_nodes, cut_section
from .._core.types import Floats, Ints
from .._data.counts import Family, Reading
from .._data.lazy import accepts_lazy
from .._data.limits import check_memory
from .._data.network import Network, Tissue, checksum, read_network, read_tissue, stored_network, write_network
from .._data.options import (
    Variant,
    check_count,
    check_key,
    check_variant,
    check_writable,
    logger,
    read_adata,
    resolve_n_jobs,
)
from .._data.space import distinct_positions, nearest_edges, read_graph, stored_edges

if TYPE_CHECKING:
    from spatialdata import SpatialData

MAX_NODES = 20_000
#: The search's result, and the sparse matrices that are made from it.
BYTES_PER_LINK = 64
DEFAULT_KEYS = {"default": "tissue_network", "published": "tissue_network_published"}
DEFAULT_PARAMS = {"n_nodes": None, "n_neighbors": 8, "n_pcs": 10, "connectivity_key": None}


@accepts_lazy
def tissue_network(
    adata: AnnData | SpatialData,
    *,
    library_key: str,
    n_nodes: int | None = None,
    n_neighbors: int = 8,
    n_pcs: int = 10,
    variant: Variant = "default",
    layer: str | None = None,
    family: Family = "negative_binomial",
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    table_key: str | None = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
) -> None:
    """Cut each section into nodes, and link nodes of alike tissue across all sections.

    :func:`~scspatialde.tl.spatialdenet` does this itself when it finds no network that fits the cells. Call it to
    change its settings, or to look at the nodes first. Where a section holds several subjects or conditions, that
    function cuts each one's part on its own, with these settings.

    Parameters
    ----------
    adata
        Raw counts, with coordinates in ``obsm``. Sections need not be aligned, and may share coordinates.
    library_key
        Column of ``obs`` that names each cell's section.
    n_nodes
        Nodes for each section. By default it follows from the section's cells and counts.
    n_neighbors
        Each node is linked to this many nearest nodes.
    n_pcs
        The most principal components to describe a node by. Those that are noise are dropped.
    variant
        ``"default"`` links by components that are blind to the condition; ``"published"`` by plain ones.
    layer
        Layer with the counts, if they are not in ``X``.
    family
        ``"lognormal"`` if they are intensities or normalised values.
    spatial_key
        Key of the coordinates in ``obsm``.
    connectivity_key
        Key of a spatial graph in ``obsp``. By default, squidpy's ``"spatial_connectivities"`` if it is there; otherwise
        its default graph, of each cell's 6 nearest neighbours, is built and not stored.
    table_key
        The table to use, if ``adata`` is a SpatialData object with several.
    key_added
        By default ``"tissue_network"``, or ``"tissue_network_published"`` for that variant.
    n_jobs
        Number of threads; by default all cores, or scanpy's setting. Results do not depend on it.

    Returns
    -------
    Nothing. Writes each cell's node to ``obs[key_added]``, and the nodes, their features and links to
    ``uns[key_added]``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_subjects=2, n_cells=500, n_genes=100)
    >>> ssd.pp.tissue_network(adata, library_key="section", n_nodes=10)
    >>> adata.obs["tissue_network"].nunique()
    40
    """
    adata = read_adata(adata, table_key, spatial_key=spatial_key)
    check_variant(variant)
    key = DEFAULT_KEYS[variant] if key_added is None else key_added
    _check_network_key(adata, key, "key_added")
    check_count(n_neighbors, "n_neighbors")
    check_count(n_pcs, "n_pcs")
    if n_nodes is not None:
        check_count(n_nodes, "n_nodes")
    reading = Reading(layer, np.zeros(adata.n_obs, dtype=np.int64), resolve_n_jobs(n_jobs))
    tissue = read_tissue(adata, library_key, spatial_key, reading, family)
    params = {"n_nodes": n_nodes, "n_neighbors": n_neighbors, "n_pcs": n_pcs, "connectivity_key": connectivity_key}
    with threadpool_limits(1):
        write_network(adata, key, _build(adata, tissue, params | {"variant": variant}, reading.n_jobs))


def fitting_network(
    adata: AnnData, key: str, tissue: Tissue, variant: Variant, connectivity_key: str | None, n_jobs: int
) -> Network:
    """Return the stored network if it fits the cells, or else a new one with the same settings. Writes nothing."""
    _check_network_key(adata, key, "network_key")
    params = DEFAULT_PARAMS | {"variant": variant} | stored_network(adata, key).get("params", {})
    if params["variant"] != variant:
        raise ValueError(
            f"The network under {key!r} is for `variant={params['variant']!r}`. Use another `network_key`."
        )
    if connectivity_key not in (None, params["connectivity_key"]):
        return _build(adata, tissue, params | {"connectivity_key": connectivity_key}, n_jobs)
    if (network := read_network(adata, key, tissue)) is not None:
        return network
    if params["connectivity_key"] not in list(adata.obsp):
        params["connectivity_key"] = None
    return _build(adata, tissue, params, n_jobs)


def _check_network_key(adata: AnnData, key: str, argument: str) -> None:
    check_key(key, argument)
    check_writable(adata)
    # Under the default keys, a column without its `uns` is ours, left by `anndata.concat`.
    taken = key in adata.uns or (key in adata.obs and key not in DEFAULT_KEYS.values())
    if taken and not stored_network(adata, key):
        raise ValueError(f"{key!r} holds something else in `obs` or `uns`, which would be lost. Change `{argument}`.")


def _build(adata: AnnData, tissue: Tissue, params: dict[str, Any], n_jobs: int) -> Network:
    graph = read_graph(adata, params["connectivity_key"])
    node = _cut_parts(tissue, graph, params["n_nodes"], params["n_neighbors"], n_jobs)
    member = np.empty(node.max() + 1, dtype=np.int64)
    member[node[node >= 0]] = np.flatnonzero(node >= 0)
    section = tissue.section.codes[member]
    sums = group_sums(tissue.counts.matrix, node, len(section), n_jobs)
    if params["variant"] == "published":
        features = plain_components(sums, params["n_pcs"])
        links = nearest_links(features, params["n_neighbors"])
    else:
        features = blind_components(sums, pd.factorize(tissue.part[member])[0], params["n_pcs"])
        links = join_components(nearest_links(features, params["n_neighbors"]), features)

    nodes = pd.DataFrame(
        {"section": pd.Categorical.from_codes(section, tissue.section.names), "n_cells": np.bincount(node[node >= 0])},
        index=np.arange(len(section)).astype(str),
    )
    logger.info("Built a tissue network of %d nodes and %d components.", *features.shape)
    return Network(node, nodes, features, links, params, checksum(tissue, node))


def _cut_parts(tissue: Tissue, graph: csr_array | None, n_nodes: int | None, n_neighbors: int, n_jobs: int) -> Ints:
    """Return each cell's node. The nodes of a part are numbered in a run."""
    parts = [cells for code, cells in pd.Series(tissue.part).groupby(tissue.part).indices.items() if code >= 0]
    n_cells, n_counts = np.array([(len(cells), tissue.counts.totals[cells].sum()) for cells in parts]).T
    wanted = choose_n_nodes(n_cells, n_counts) if n_nodes is None else np.minimum(n_nodes, n_cells).astype(np.int64)
    n_genes = tissue.counts.matrix.shape[1]
    _check_size(int(wanted.sum()), n_genes, n_neighbors)

    node, n_made = np.full(len(tissue.xy), -1), 0
    # In the order of their sizes, so that renaming a section changes no result.
    order = np.lexsort([n_counts, n_cells])
    cuts = in_threads(lambda index: _cut(tissue.xy, parts[index], graph, wanted[index]), order, n_jobs)
    for index, labels in zip(order, progress(len(order), "Cutting", "section", cuts), strict=True):
        node[parts[index]] = n_made + labels
        n_made += int(labels.max()) + 1
        _check_size(n_made, n_genes, n_neighbors)
    return node


def _cut(xy: Floats, cells: Ints, graph: csr_array | None, n_nodes: int) -> Ints:
    positions, position = distinct_positions(xy[cells])
    if graph is not None:
        labels = cut_section(positions, stored_edges(graph, cells, position), n_nodes)
        if labels.max() < 2 * n_nodes:
            return labels[position]
        logger.info("The stored graph leaves a section in fragments, as after subsetting; building another for it.")
    return cut_section(positions, nearest_edges(positions), n_nodes)[position]


def _check_size(n_nodes: int, n_genes: int, n_neighbors: int) -> None:
    if n_nodes > MAX_NODES:
        raise ValueError(
            f"The network would have at least {n_nodes:,} nodes, and the limit is {MAX_NODES:,}. Every section and "
            "every separate piece of tissue needs one: check `library_key`, or lower `n_nodes`."
        )
    check_memory(
        n_nodes * (8 * n_genes + BYTES_PER_LINK * min(n_neighbors, n_nodes)),
        f"A network of {n_nodes:,} nodes with {n_genes:,} genes and {n_neighbors:,} neighbours each",
        "Lower `n_nodes` or `n_neighbors`, or drop rarely detected genes from the object.",
    )
