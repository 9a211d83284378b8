import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.lazy import accepts_lazy
from .._data.results import gene_positions, read_info, read_varm


@accepts_lazy
def subject_expression(adata: AnnData, gene: str, *, key: str = "spatialdenet") -> pd.DataFrame:
    """Return a gene's expression in each subject and condition: the values that its test compared.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.spatialdenet` ran on, or a subset of it.
    gene
        The gene.
    key
        The tool's ``key_added``.

    Returns
    -------
    A row for each ``split``, ``subject`` and ``condition``, with ``n_cells`` and two values of log2 counts per cell of
    typical depth: ``unadjusted``, and ``adjusted`` to the pooled tissue (NaN for the published variant).

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.get.subject_expression(adata, "gene0").groupby("condition").size().to_dict()
    {'control': 4, 'treated': 4}
    """
    samples, position = read_info(adata, key, "spatialdenet")["samples"], gene_positions(adata, [gene])[0]
    values = {name: np.array(read_varm(adata, f"{key}_{name}")[position]) for name in ("adjusted", "unadjusted")}
    return samples.reset_index(drop=True).assign(**values)
