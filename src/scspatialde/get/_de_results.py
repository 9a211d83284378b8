import pandas as pd
from anndata import AnnData

from .._data.lazy import accepts_lazy
from .._data.results import CATEGORIES, read_info, read_tables


@accepts_lazy
def de_results(adata: AnnData, key: str = "spatialdenet") -> pd.DataFrame:
    """Return differential expression results as one long table.

    Parameters
    ----------
    adata
        The object that the tool ran on, or a subset of it.
    key
        The tool's ``key_added``; ``"degman"`` for DEGman.

    Returns
    -------
    A row for each split, contrast and gene, in the order of ``var_names``, untested genes included. It starts with
    ``gene``, ``split``, ``contrast``, ``log2fc`` (positive: higher than in the reference), ``pval``, ``padj`` and
    ``status``. The manual's page on results describes all columns.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.get.de_results(adata, "spatialdenet")[["gene", "split", "contrast", "status"]].head(2)
        gene split            contrast status
    0  gene0   all  treated vs control     ok
    1  gene1   all  treated vs control     ok
    """
    comparisons = read_info(adata, key)["comparisons"]
    parts = []
    for comparison, table in zip(comparisons.itertuples(), read_tables(adata, key), strict=True):
        labels = pd.DataFrame({"gene": adata.var_names, "split": comparison.split, "contrast": comparison.contrast})
        # By position: anndata subsets `varm` by position, and genes may have been renamed since.
        dtypes = {name: dtype for name, dtype in CATEGORIES.items() if name in table}
        parts.append(labels.join(pd.DataFrame(table).astype(dtypes).reset_index(drop=True)))
    return pd.concat(parts, ignore_index=True)
