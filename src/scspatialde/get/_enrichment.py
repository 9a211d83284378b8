import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._data.fits import read_fit
from .._data.lazy import accepts_lazy
from .._data.results import read_varm
from ._gene_lists import LISTED, gene_lists


@accepts_lazy
def enrichment(adata: AnnData, key: str = "enrich") -> pd.DataFrame:
    """Return the over-representation of gene sets. Results whose hits or modules have since changed are refused.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.enrich` ran on, or a subset of it.
    key
        The tool's ``key_added``.

    Returns
    -------
    A row for each list of genes and ``term``, with the smallest ``pval`` of each list first. A list is named by
    ``split``, ``contrast`` and ``direction`` for hits, and by ``group`` and ``direction`` for a cohort. Of its
    ``n_listed`` genes, ``n_overlap`` are in the set, which has ``set_size`` of the ``n_background``. ``genes`` names
    those that are still in ``var_names``. ``padj`` is Benjamini-Hochberg within the list.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.tl.enrich(cohort, {"early": ["gene0", "gene1", "gene2", "gene29"]}, "bsnmani")
    >>> ssd.get.enrichment(cohort).loc[0, ["group", "term", "genes"]].tolist()
    ['subnetwork_1', 'early', ['gene0', 'gene1', 'gene2']]
    """
    info, codes = read_fit(adata, key, "enrich"), np.asarray(read_varm(adata, key))
    source, lists, tests = info["params"]["key"], info["lists"], info["tests"].reset_index(drop=True)
    now = gene_lists(adata, source, info["params"].get("fdr"))
    if not (np.array_equal(now.codes, codes) and np.array_equal(now.labels, lists.reindex(columns=list(now.labels)))):
        raise ValueError(f"The results under {source!r} have changed since `tl.enrich` tested them. Run it again.")

    members, genes = sparse.csr_array(read_varm(adata, f"{key}_sets")), []
    for number, terms in tests.groupby("list")["term"]:
        listed = codes[:, number] == LISTED
        overlap = members[listed].tocsc()[:, terms.to_numpy()]
        names = adata.var_names[listed].to_numpy()[overlap.indices].tolist()
        genes += [names[start:stop] for start, stop in zip(overlap.indptr[:-1], overlap.indptr[1:], strict=True)]
    table = lists.astype(dict.fromkeys(now.labels, object)).iloc[tests["list"]].reset_index(drop=True).join(tests)
    table = table.assign(term=np.asarray(info["terms"], dtype=object)[tests["term"]], genes=genes)
    sizes = ["n_overlap", "set_size", "n_listed", "n_background"]
    return table[[*now.labels, "term", "fold_enrichment", "pval", "padj", *sizes, "genes"]]
