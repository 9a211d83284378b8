import pandas as pd
from anndata import AnnData

from .._data.lazy import accepts_lazy
from .._data.ranking import signed_scores
from ._lookup import chosen_comparisons


@accepts_lazy
def de_scores(
    adata: AnnData, key: str = "spatialdenet", *, split: str | None = None, contrast: str | None = None
) -> pd.DataFrame:
    """Return signed scores as a matrix of comparisons by genes, as decoupler's methods take it.

    A score is the normal deviate with the gene's ``pval`` and the sign of its ``log2fc``.

    Parameters
    ----------
    adata
        The object that the tool ran on, or a subset of it.
    key
        The tool's ``key_added``; ``"degman"`` for DEGman.
    split
        Keep only this level of ``split_by``.
    contrast
        Keep only this contrast, named in full or by the condition that it compares.

    Returns
    -------
    A row for each contrast, after the name of its split if there are several, and a column for each gene. Comparisons
    and genes without any signed test are left out. A gene that was tested in only some rows is 0 in the others.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.get.de_scores(adata).index.tolist()
    ['treated vs control']
    """
    comparisons, tables = chosen_comparisons(adata, key, split, contrast)
    names = comparisons["contrast"].astype(str)
    if comparisons["split"].nunique() > 1:
        names = comparisons["split"].astype(str) + ": " + names
    scores = pd.DataFrame([signed_scores(table) for table in tables], names.to_numpy(), adata.var_names)
    scores = scores.where([table["log2fc"].notna().to_numpy() for table in tables])
    scores = scores.dropna(how="all").dropna(how="all", axis=1)
    if scores.empty:
        raise ValueError(
            "No gene has a signed test here: none was tested, or the test is joint and has no direction. Choose "
            "another `split` or `contrast`."
        )
    return scores.fillna(0)
