"""The tissue network as its plot needs it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._data.labels import read_labels
from .._data.network import stored_network
from .._data.options import suggest
from .._data.results import read_info
from .._data.space import read_coordinates
from ._field import field
from ._lookup import condition_colors, order_conditions


class NetworkView(NamedTuple):
    """The nodes that still have cells."""

    #: ``section``, ``n_cells`` and ``value``.
    nodes: pd.DataFrame
    features: np.ndarray
    #: Pairs of rows of ``nodes``.
    links: np.ndarray
    #: ``node``, a row of ``nodes``; ``section``, ``x`` and ``y``.
    cells: pd.DataFrame
    #: What ``value`` is.
    label: str
    is_field: bool
    stored_colors: dict[str, str]


def network_view(
    adata: AnnData, color: str | None, *, key: str, split: str | None, network_key: str | None, spatial_key: str
) -> NetworkView:
    """Give each node its section, a summary of a column of ``obs``, or a gene's field."""
    if not isinstance(color, str | None):
        raise TypeError(f"`color` must name one column of `adata.obs` or one gene, not be {type(color).__name__}.")
    is_field = color is not None and color not in adata.obs
    if is_field and color not in adata.var_names:
        known = [*adata.obs, *adata.var_names]
        raise KeyError(f"`color={color!r}` is neither a column of `adata.obs` nor a gene. {suggest(color, known)}")
    info = read_info(adata, key, "spatialdenet") if is_field or key in adata.uns else {}
    params = info.get("params", {})
    if is_field and network_key not in (None, params["network_key"]):
        raise ValueError(f"The fields under {key!r} lie on the network {params['network_key']!r}, not {network_key!r}.")
    network_key = network_key or params.get("network_key", "tissue_network")
    if not (stored := stored_network(adata, network_key)) or network_key not in adata.obs:
        others = [name for name in adata.uns if stored_network(adata, name) and name in adata.obs]
        remedy = f" Or pass another `network_key`. {suggest(network_key, others)}" if others else ""
        raise KeyError(f"No network under {network_key!r}. Run `scspatialde.pp.tissue_network` first.{remedy}")

    node = pd.Categorical(adata.obs[network_key]).set_categories(stored["nodes"].index).codes
    inside = node >= 0
    if not inside.any():
        raise ValueError(f"No cell is in a node of {network_key!r}. Run `scspatialde.pp.tissue_network` again.")
    xy = read_coordinates(adata, spatial_key, inside)[inside]
    kept, node, n_cells = np.unique(node[inside], return_inverse=True, return_counts=True)
    section = pd.Categorical(stored["nodes"]["section"])[kept].remove_unused_categories()
    nodes = pd.DataFrame({"section": section, "n_cells": n_cells})
    cells = pd.DataFrame({"node": node, "section": section[node], "x": xy[:, 0], "y": xy[:, 1]})

    if color is None:
        nodes["value"], label = section, "section"
    elif is_field:
        values = field(adata, color, key=key, split=split, per_cell=True)[color].to_numpy()
        nodes["value"], label = pd.Series(values[inside]).groupby(node).mean(), f"{color} field (log2)"
    else:
        nodes["value"], label = _summarise(adata, color, inside, node), color
        # The order gives the colours, which should be those of the other plots.
        if color == params.get("condition_key") and nodes["value"].dtype == "category":
            labels = nodes["value"].cat
            nodes["value"] = labels.reorder_categories(order_conditions(labels.categories, info["comparisons"]))
    if nodes["value"].isna().all():
        raise ValueError(f"There is nothing to draw: no node has a value of {label!r}.")
    links = np.transpose(sparse.triu(sparse.csr_array(stored["connectivities"])[kept][:, kept], 1).nonzero())
    # Only the results record which column named the sections.
    colors = condition_colors(adata, color or params.get("library_key", ""))
    return NetworkView(nodes, np.asarray(stored["features"])[kept], links, cells, label, is_field, colors)


def _summarise(adata: AnnData, column: str, inside: np.ndarray, node: np.ndarray) -> pd.Series:
    """Return each node's mean of floats, or else its commonest label."""
    values = adata.obs[column]
    if pd.api.types.is_float_dtype(values) or (pd.api.types.is_integer_dtype(values) and values.nunique() > 12):
        return pd.Series(values.to_numpy(dtype=np.float64, na_value=np.nan)[inside]).groupby(node).mean()
    codes, names = read_labels(adata, column, "color")
    labelled = pd.DataFrame({"node": node, "code": codes[inside]}).query("code >= 0")
    commonest = labelled.value_counts().reset_index().drop_duplicates("node").set_index("node")["code"]
    codes = commonest.reindex(range(node.max() + 1), fill_value=-1).to_numpy()
    return pd.Series(pd.Categorical.from_codes(codes, names).remove_unused_categories())
