"""Store the tissue network, and tell whether a stored one still fits the cells."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_array, csr_matrix

from .._core.network.partition import MIN_CELLS_PER_NODE
from .._core.types import Floats, Ints
from .counts import Counts, Family, Reading, read_family
from .labels import Labels, read_labels
from .options import FORMAT_VERSION
from .results import check_format
from .space import read_coordinates


class Tissue(NamedTuple):
    """What a network is made from."""

    counts: Counts
    section: Labels
    #: What is cut into nodes and aligned as a whole: a section, or one sample's part of it. -1 without a section.
    part: Ints
    xy: Floats


class Network(NamedTuple):
    """Nodes and their links."""

    #: One a cell; -1 for a cell without a section.
    node: Ints
    #: One row a node: ``section`` and ``n_cells``.
    nodes: pd.DataFrame
    features: Floats
    links: csr_array
    params: dict[str, Any]
    checksum: str


def read_tissue(
    adata: AnnData, library_key: str, spatial_key: str, reading: Reading, family: Family, apart: Sequence[str] = ()
) -> Tissue:
    """Read and check the sections, coordinates and counts. Columns named in ``apart`` divide the sections."""
    section = read_labels(adata, library_key, "library_key")
    xy = read_coordinates(adata, spatial_key, section.codes >= 0)
    counts = read_family(adata, reading, family)
    if not counts.totals[section.codes >= 0].any():
        raise ValueError(f"No cell with a label in `obs[{library_key!r}]` has any counts.")
    part = section.codes
    for key in apart:
        codes, names = read_labels(adata, key, key)
        # Renumbered, so that many columns cannot overflow the codes.
        part = np.where(part < 0, -1, pd.factorize(part * (len(names) + 1) + codes + 1, sort=True)[0])
    return Tissue(counts, section, _merge_tiny_parts(part, section.codes) if apart else part, xy)


def _merge_tiny_parts(part: Ints, section: Ints) -> Ints:
    """Join parts that are too small for a node, such as a few unlabelled cells, to their section's largest."""
    codes, _ = pd.factorize(part)
    size = np.bincount(codes)[codes]
    largest = pd.Series(size).groupby(section).transform("idxmax").to_numpy()
    return np.where(size < MIN_CELLS_PER_NODE, part[largest], part)


def checksum(tissue: Tissue, node: Ints) -> str:
    """Summarise which cell lies where, in which node and how deep. The order of the cells does not matter."""
    section = pd.Categorical.from_codes(tissue.section.codes, tissue.section.names)
    part = pd.factorize(tissue.part)[0]
    # The last digits of intensities' totals depend on the order of the sums.
    totals = tissue.counts.totals if tissue.counts.unit is None else tissue.counts.totals.astype(np.float32)
    cells = pd.DataFrame(tissue.xy).assign(section=section, part_size=np.bincount(part)[part], node=node, total=totals)
    return f"{pd.util.hash_pandas_object(cells, index=False).to_numpy().sum():016x}"


def write_network(adata: AnnData, key: str, network: Network) -> None:
    """Write ``obs[key]`` and ``uns[key]``."""
    adata.obs[key] = pd.Categorical.from_codes(network.node, network.nodes.index)
    adata.uns[key] = {
        "format_version": FORMAT_VERSION,
        "params": network.params,
        "checksum": network.checksum,
        "nodes": network.nodes,
        "features": network.features,
        "connectivities": csr_matrix(network.links),
    }


def stored_network(adata: AnnData, key: str) -> dict[str, Any]:
    """Return ``uns[key]`` if it is a network, or else nothing."""
    check_format(stored := adata.uns.get(key), key)
    return dict(stored) if isinstance(stored, dict) and "checksum" in stored else {}


def read_network(adata: AnnData, key: str, tissue: Tissue) -> Network | None:
    """Return the stored network, or None if there is none or the cells have changed since it was built."""
    stored = stored_network(adata, key)
    if not stored or key not in adata.obs:
        return None
    node = pd.Categorical(adata.obs[key]).set_categories(stored["nodes"].index).codes.astype(np.int64)
    if checksum(tissue, node) != stored["checksum"]:
        return None
    links = csr_array(stored["connectivities"])
    return Network(node, stored["nodes"], np.array(stored["features"]), links, stored["params"], stored["checksum"])
