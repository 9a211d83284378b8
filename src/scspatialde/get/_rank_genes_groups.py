from typing import Any

from anndata import AnnData

from .._data.lazy import accepts_lazy
from .._data.ranking import LIMITS, scanpy_entries
from .._data.results import read_info
from ._lookup import chosen_comparisons


@accepts_lazy
def rank_genes_groups(
    adata: AnnData, key: str = "spatialdenet", *, split: str | None = None, contrast: str | None = None
) -> dict[str, Any]:
    """Return results in the layout of :func:`scanpy.tl.rank_genes_groups`, to store under a new key of ``uns``.

    The tools write this layout to ``uns[key]`` themselves. Make it anew to choose a split or a contrast, after
    subsetting or renaming genes, or for a run that was too large to store it.

    Parameters
    ----------
    adata
        The object that the tool ran on, or a subset of it.
    key
        The tool's ``key_added``; ``"degman"`` for DEGman.
    split
        Keep only this level of ``split_by``, so that the groups are the conditions.
    contrast
        Keep only this contrast, so that the groups are the splits.

    Returns
    -------
    ``params``, and the record arrays ``names``, ``scores``, ``logfoldchanges``, ``pvals`` and ``pvals_adj``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> panel = adata[:, :20].copy()
    >>> panel.uns["rank_genes_groups"] = ssd.get.rank_genes_groups(panel)
    >>> panel.uns["rank_genes_groups"]["names"]["treated"].shape
    (20,)
    """
    comparisons, tables = chosen_comparisons(adata, key, split, contrast)
    if entries := scanpy_entries(adata, read_info(adata, key)["params"], comparisons, tables):
        return entries
    raise ValueError(
        f"scanpy's layout is limited to {LIMITS}, so that it can be saved. Pass `split` or `contrast`, or a subset of "
        "the genes or of the cells."
    )
