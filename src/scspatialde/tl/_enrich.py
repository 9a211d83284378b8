from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.enrichment import Evidence, over_represented, residuals
from .._core.types import Floats
from .._data.fits import check_free
from .._data.gene_sets import Genes, GeneSets, match_sets, read_gene_sets, read_symbols
from .._data.lazy import accepts_lazy
from .._data.options import check_count, logger, read_adata
from .._data.results import read_varm, write_info
from ..get._de_results import de_results
from ..get._gene_lists import LISTED, UNTESTED, gene_lists

if TYPE_CHECKING:
    from spatialdata import SpatialData


@accepts_lazy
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

    tests = _test_lists(members, codes, (min_size, max_size), _evidence(adata, key, labels))
    if tests.empty:
        raise ValueError(
            f"No set has between {min_size} and {max_size} of the tested genes; the largest has "
            f"{members.sum(axis=0).max()} of all genes. Change `min_size` or `max_size`, or pass `gene_symbols`."
        )
    params = {"tool": "enrich", "key": key, "fdr": fdr, "min_size": int(min_size), "max_size": int(max_size)}
    adata.varm[key_added], adata.varm[f"{key_added}_sets"] = codes, members
    write_info(adata, key_added, params=params, lists=labels, terms=terms.to_numpy(dtype=object), tests=tests)
    logger.info("Made %d tests in %.1f s.", len(tests), time.perf_counter() - started)


def _evidence(adata: AnnData, key: str, labels: pd.DataFrame) -> Iterator[Evidence | None]:
    """Yield what each list of hits rests on. A gene is easy to call by its mean in the split, or else its precision."""
    if "split" not in labels:
        yield from [None] * len(labels)
        return
    columns = ["split", "contrast", "gene", "mean_reference", "mean_compared", "log2fc", "log2fc_se", "pval"]
    splits = de_results(adata, key).reindex(columns=columns).groupby("split", observed=True)
    for split, lists in groupby(labels.itertuples(), lambda row: row.split):
        rows = splits.get_group(split)
        level = rows["mean_reference"] + rows["mean_compared"]
        level = level if level.notna().any() else 1 / rows["log2fc_se"]
        level = level.groupby(rows["gene"], observed=True).mean().reindex(adata.var_names).fillna(0).to_numpy()
        for contrast, directions in groupby(lists, lambda row: row.contrast):
            table, left = rows[rows["contrast"] == contrast], _residuals(adata, key, split, contrast)
            change = table["log2fc"].to_numpy()
            agrees = {"up": change >= 0, "down": change < 0, "any": np.isnan(change)}
            yield from (Evidence(level, table["pval"].to_numpy(), agrees[row.direction], left) for row in directions)


def _residuals(adata: AnnData, key: str, split: str, contrast: str) -> Floats:
    """Return how the subjects differ in each gene; no columns if cells were the replicates."""
    info = adata.uns[key]
    if "n_residuals" in (comparisons := info["comparisons"]):
        own = (comparisons["split"] == split) & (comparisons["contrast"] == contrast)
        columns = np.repeat(own.to_numpy(), comparisons["n_residuals"])
        return np.asarray(read_varm(adata, f"{key}_residuals"))[:, columns].astype(np.float64)
    key = key if "samples" in info else info["params"].get("fit_key")
    if (
        f"{key}_adjusted" not in adata.varm
        or not (own := (adata.uns[key]["samples"]["split"] == split).to_numpy()).any()
    ):
        return np.empty((adata.n_vars, 0))
    samples = adata.uns[key]["samples"][own]
    subject, condition = (pd.factorize(samples[name])[0] for name in ("subject", "condition"))
    group = samples.groupby(list(samples.columns.intersection(["condition", "time"])), observed=True).ngroup()
    matrix = pd.get_dummies(group).to_numpy(np.float64)
    if matrix.shape[1] == len(matrix) > 2:  # Doses or times without replicates.
        matrix = np.ones((len(matrix), 1))
    return residuals(np.asarray(adata.varm[f"{key}_adjusted"])[:, own], matrix, subject, condition)


def _test_lists(
    members: sparse.csr_array, codes: np.ndarray, sizes: tuple[int, int], evidence: Iterable[Evidence | None]
) -> pd.DataFrame:
    """Return a row for each ``list`` that has genes and each ``term``, both by number, with the smallest p first."""
    parts = []
    for number, (code, its_evidence) in enumerate(zip(codes.T, evidence, strict=True)):
        if (code == LISTED).any():
            found = over_represented(members, code == LISTED, code != UNTESTED, sizes, its_evidence)
            parts.append(pd.DataFrame({"list": number, **found._asdict()}).sort_values("pval", kind="stable"))
    return pd.concat(parts, ignore_index=True)
