import pandas as pd
from anndata import AnnData

from .._data.lazy import accepts_lazy
from .._data.results import read_info


@accepts_lazy
def region_shares(adata: AnnData, key: str = "spatialdenet") -> pd.DataFrame:
    """Return the tests of whether each region's share of the cells differs, with subjects as replicates.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.spatialdenet` ran on, with ``by_region``.
    key
        The tool's ``key_added``, or that of :func:`~scspatialde.tl.contrast`.

    Returns
    -------
    A row for each ``split``, ``contrast`` and ``region``: the samples' mean ``share_reference`` and ``share_compared``,
    ``pval``, and ``padj`` over the regions. Without replicates there is no p-value.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50, region_imbalance=3)
    >>> labels = {"reference": "control", "subject_key": "subject", "library_key": "section"}
    >>> ssd.tl.spatialdenet(adata, "condition", **labels, by_region="region")
    >>> ssd.get.region_shares(adata).nlargest(1, "share_compared")["region"].item()
    'region4'
    """
    info = read_info(adata, key, "spatialdenet")
    if "region_shares" not in info:
        raise KeyError(
            f"The results under {key!r} have no regions. Run `scspatialde.tl.spatialdenet` with `by_region`."
        )
    return info["region_shares"].reset_index(drop=True)
