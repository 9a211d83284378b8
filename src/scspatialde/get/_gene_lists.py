"""The lists of genes that enrichment is about: hits, modules and subnetworks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.types import Bools
from .._data.counts import check_gene_names
from .._data.fits import read_fit, tool_of
from .._data.results import Status, read_info
from ._cohort_results import modules, subnetworks
from ._de_results import de_results
from ._lookup import SplitResults

#: A gene is outside a list's background, in the background only, or in the list.
UNTESTED, BACKGROUND, LISTED = 0, 1, 2

GeneList = tuple[dict[str, str], Bools, Bools]


class GeneLists(NamedTuple):
    """Lists in the order of ``var_names``."""

    #: A row for each list.
    labels: pd.DataFrame
    #: Genes by lists.
    codes: np.ndarray


def gene_lists(adata: AnnData, key: str, fdr: float | None) -> GeneLists:
    """Return the lists of the results under ``key``, as they are now."""
    check_gene_names(adata)
    tool = tool_of(adata.uns.get(key)) or key
    if tool == "modules":
        found = [*_modules(adata, key), *_subnetworks(adata, adata.uns[key]["params"]["key"])]
    else:
        found = list(_subnetworks(adata, key) if tool == "bsnmani" else _hits(adata, key, fdr))
    codes = [np.select([listed, background], [LISTED, BACKGROUND], UNTESTED) for _, listed, background in found]
    return GeneLists(pd.DataFrame([labels for labels, _, _ in found]), np.array(codes, dtype=np.int8).T)


def _hits(adata: AnnData, key: str, fdr: float | None) -> Iterator[GeneList]:
    info = read_info(adata, key)
    for (split, contrast), table in de_results(adata, key).groupby(["split", "contrast"], sort=False, observed=True):
        # Genes that the published DEGman filters out were examined, and found unchanged.
        tested = (table["padj"].notna() | (table["status"] == Status.FILTERED.value)).to_numpy()
        hit, change = (
            SplitResults(split, info["params"], info["comparisons"], table).hits(table, fdr)[0],
            table["log2fc"],
        )
        for direction, moved in {"up": change >= 0, "down": change < 0, "any": change.isna()}.items():
            yield {"split": split, "contrast": contrast, "direction": direction}, (hit & moved).to_numpy(), tested


def _modules(cohort: AnnData, key: str) -> Iterator[GeneList]:
    module = modules(cohort, key)["module"].sort_index()
    for name in module.cat.categories:
        yield {"group": name, "direction": "any"}, (module == name).to_numpy(), np.ones(cohort.n_vars, dtype=bool)


def _subnetworks(cohort: AnnData, key: str) -> Iterator[GeneList]:
    """List the genes whose weight is above the root mean square, and has an interval without 0."""
    typical = len(read_fit(cohort, key, "bsnmani")["projection"]["positions"]) ** -0.5
    for name, genes in subnetworks(cohort, key).groupby("subnetwork", sort=False, observed=True):
        sides = {
            "positive": (genes["weight"] > typical) & (genes["low"] > 0),
            "negative": (genes["weight"] < -typical) & (genes["high"] < 0),
        }
        for direction, listed in sides.items():
            yield {"group": name, "direction": direction}, listed.to_numpy(), genes["weight"].notna().to_numpy()
