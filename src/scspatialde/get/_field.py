from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.lazy import accepts_lazy
from .._data.network import stored_network
from .._data.results import choose_label, gene_positions, read_info, read_varm


@accepts_lazy
def field(
    adata: AnnData,
    genes: str | Sequence[str],
    *,
    key: str = "spatialdenet",
    split: str | None = None,
    per_cell: bool = False,
) -> pd.DataFrame:
    """Return genes' fitted fields: how far, in log2, each node's tissue lies above or below the average node.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.spatialdenet` ran on, or a subset of it.
    genes
        One gene or several.
    key
        The tool's ``key_added``.
    split
        The level of ``split_by``, if there are several.
    per_cell
        Give each cell the value of its node.

    Returns
    -------
    A column a gene, and a row a node (labelled as in ``obs["tissue_network"]``) or a cell.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> adata.obs["field"] = ssd.get.field(adata, "gene0", per_cell=True)["gene0"]
    >>> adata.obs["field"].nunique() == len(ssd.get.field(adata, "gene0"))
    True
    """
    info, names = read_info(adata, key, "spatialdenet"), [genes] if isinstance(genes, str) else list(genes)
    if "fit_key" in info["params"]:
        source = info["params"]["fit_key"] + "_regions" * ("whole_key" in info["params"])
        return field(adata, genes, key=source, split=split, per_cell=per_cell)
    splits, nodes = info["samples"]["split"], info["nodes"].index
    first = list(splits.unique()).index(choose_label(split, splits, "split")) * len(nodes)
    values = np.asarray(read_varm(adata, f"{key}_field")[gene_positions(adata, names), first : first + len(nodes)])
    by_node = pd.DataFrame(values.T, index=nodes.rename("node"), columns=names)
    if not per_cell:
        return by_node

    network_key = info["params"]["network_key"]
    if network_key not in adata.obs or stored_network(adata, network_key).get("checksum") != info["network_checksum"]:
        raise ValueError(
            f"The network under {network_key!r} was rebuilt or removed after the results under {key!r} were made, so "
            "its nodes are not theirs. Run `scspatialde.tl.spatialdenet` again."
        )
    return by_node.reindex(adata.obs[network_key].to_numpy()).set_axis(adata.obs_names)
