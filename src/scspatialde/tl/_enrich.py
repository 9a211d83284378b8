from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.enrichment import over_represented
from .._core.types import Floats
from .._data.fits import check_free
from .._data.gene_sets import Genes, GeneSets, match_sets, read_gene_sets, read_symbols
from .._data.options import check_count, logger, read_adata
from .._data.results import write_info
from ..get._de_results import de_results
from ..get._gene_lists import LISTED, UNTESTED, gene_lists

if TYPE_CHECKING:
    from spatialdata import SpatialData


def enrich(
    adata: AnnData | SpatialData,
    gene_sets: GeneSets,
    key: str = "spatialdenet",
    *,
    gene_symbols: str | Mapping[str, Genes] | None = None,
    fdr: float | None = None,
    min_size: int = 3,
    max_size: int = 500,
    encoding: str = "utf-8",
    table_key: str | None = None,
    key_added: str = "enrich",
) -> None:
    """Test which gene sets are over-represented among hits, modules or subnetworks, against the tested genes.

    Parameters
    ----------
    adata
        The object that the tool ran on.
    gene_sets
        The path of a GMT file, a dict from names to genes, or a table with the columns ``source`` and ``target``, as
        decoupler has them, or the path of such a table. Weights are not used.
    key
        The tool's ``key_added``. For ``"spatialdenet"`` and ``"degman"``, each split and contrast has a list of hits
        that go up and one of those that go down; a joint test has a single list. ``"bsnmani"`` tests the genes of each
        subnetwork, and ``"modules"`` each module as well.
    gene_symbols
        A column of ``var`` with the names that the sets use, or a dict from markers to a gene or several. Markers that
        it lacks keep their names. A marker counts once in a set that has any of its genes.
    fdr
        Hits have a ``padj`` below this. By default 0.05, or the ``fdr`` that DEGman was given. Its
        ``min_distance`` applies too.
    min_size, max_size
        Sets are tested if they have this many of the tested genes.
    encoding
        The encoding of a file.
    table_key
        The table of a SpatialData object, if it has several.
    key_added
        Key of the results.

    Returns
    -------
    Nothing. Writes the tests to ``uns[key_added]``, the lists to ``varm[key_added]`` and the sets to
    ``varm[key_added + "_sets"]``. Read them with :func:`~scspatialde.get.enrichment`.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.tl.modules(cohort)
    >>> ssd.tl.enrich(cohort, {"early": cohort.var_names[:6], "late": cohort.var_names[16:22]}, "modules")
    >>> ssd.get.enrichment(cohort).query("padj < 0.05")[["group", "term", "n_overlap"]].head(2)
          group   term  n_overlap
    0  module_1  early          6
    4  module_3   late          6
    """
    started = time.perf_counter()
    adata = read_adata(adata, table_key)
    check_free(adata, key_added, "enrich", {key_added: "varm", f"{key_added}_sets": "varm"})
    check_count(min_size, "min_size")
    check_count(max_size, "max_size")
    labels, codes = gene_lists(adata, key, fdr)
    if fdr is not None and "group" in labels:
        raise ValueError(f"`fdr` chooses the hits of differential expression, and {key!r} has none. Leave it out.")
    symbols = read_symbols(adata, gene_symbols)
    terms, members = match_sets(read_gene_sets(gene_sets, symbols["target"], encoding), symbols, adata.n_vars)
    labels["n_listed"], labels["n_background"] = (codes == LISTED).sum(axis=0), (codes != UNTESTED).sum(axis=0)
    if not labels["n_listed"].any():
        remedy = "No weight stands out." if "group" in labels else "There are no hits; a higher `fdr` may give some."
        raise ValueError(f"The results under {key!r} have no genes to test. {remedy}")

    tests = _test_lists(members, codes, (min_size, max_size), _expression(adata, key, labels))
    if tests.empty:
        raise ValueError(
            f"No set has between {min_size} and {max_size} of the tested genes; the largest has "
            f"{members.sum(axis=0).max()} of all genes. Change `min_size` or `max_size`, or pass `gene_symbols`."
        )
    params = {"tool": "enrich", "key": key, "fdr": fdr, "min_size": int(min_size), "max_size": int(max_size)}
    adata.varm[key_added], adata.varm[f"{key_added}_sets"] = codes, members
    write_info(adata, key_added, params=params, lists=labels, terms=terms.to_numpy(dtype=object), tests=tests)
    logger.info("Made %d tests in %.1f s.", len(tests), time.perf_counter() - started)


def _expression(adata: AnnData, key: str, labels: pd.DataFrame) -> list[Floats]:
    """Return for each list what makes a gene easy to call: its mean in the split, or failing that its precision."""
    if "split" not in labels:
        return [np.zeros(adata.n_vars)] * len(labels)
    table = de_results(adata, key).reindex(columns=["split", "gene", "mean_reference", "mean_compared", "log2fc_se"])
    levels = {}
    for split, rows in table.groupby("split", observed=True):
        level = rows["mean_reference"] + rows["mean_compared"]
        level = level if level.notna().any() else 1 / rows["log2fc_se"]
        levels[split] = level.groupby(rows["gene"], observed=True).mean().reindex(adata.var_names).fillna(0).to_numpy()
    return [levels[split] for split in labels["split"]]


def _test_lists(
    members: sparse.csr_array, codes: np.ndarray, sizes: tuple[int, int], expression: list[Floats]
) -> pd.DataFrame:
    """Return a row for each ``list`` that has genes and each ``term``, both by number, with the smallest p first."""
    parts = []
    for number in np.flatnonzero((codes == LISTED).any(axis=0)):
        found = over_represented(
            members, codes[:, number] == LISTED, codes[:, number] != UNTESTED, sizes, expression[number]
        )
        parts.append(pd.DataFrame({"list": number, **found._asdict()}).sort_values("pval", kind="stable"))
    return pd.concat(parts, ignore_index=True)
