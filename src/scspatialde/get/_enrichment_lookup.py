"""Which lists and terms the plots of enrichment show."""

import pandas as pd
from anndata import AnnData

from .._data.design import ALL_CELLS
from .._data.options import check_count
from .._data.results import choose_label
from ._cohort_lookup import Names, choose_names
from ._enrichment import enrichment

SIGNIFICANT = 0.05


def enriched_lists(
    adata: AnnData, key: str, groups: Names, split: Names, contrast: str | None, kinds: tuple[str, ...]
) -> tuple[pd.DataFrame, str]:
    """Return the chosen lists' tests, with a label in ``list``, and what the lists have in common.

    Without ``groups``, those of a cohort are the first of the ``kinds`` that was tested.
    """
    table = enrichment(adata, key)
    of_cohort = "group" in table
    if any(each is not None for each in ((split, contrast) if of_cohort else (groups,))):
        raise ValueError(f"Choose among the lists under {key!r} by {'`groups`' if of_cohort else '`split`'} alone.")
    if of_cohort:
        of_kinds = (table.loc[table["group"].str.startswith(kind), "group"].tolist() for kind in kinds)
        names = choose_names(
            next(filter(None, of_kinds)) if groups is None else groups, table["group"], "tested groups"
        )
        table = table[table["group"].isin(names)]
        parts, title = [table["group"].str.replace("_", " ")], ""
    else:
        table = table[table["split"].isin(choose_names(split, table["split"], "splits that have hits"))]
        title = _contrast_name(table["contrast"], contrast)
        table = table[table["contrast"] == title]
        parts = [table["split"]] * (table["split"].nunique() > 1)
        if not parts and table["split"].iloc[0] != ALL_CELLS:
            title = f"{title} in {table['split'].iloc[0]}"
    words = zip(*parts, table["direction"].replace("any", ""), strict=True)
    return table.assign(list=[", ".join(filter(None, each)) or "hits" for each in words]), title


def top_terms(table: pd.DataFrame, n_terms: int) -> list[str]:
    """Let the lists take turns to name their best term. A term with the same genes as a better one is passed over."""
    check_count(n_terms, "n_terms")
    found = table[table["fold_enrichment"] > 1]
    if found.empty:
        raise ValueError("No set is over-represented in these lists, so there is nothing to draw.")
    found = found.assign(genes=found["genes"].map(tuple)).drop_duplicates(["list", "genes"])
    found = found.assign(chance=found["padj"] >= SIGNIFICANT, turn=found.groupby("list").cumcount())
    chosen = found.sort_values(["chance", "turn", "pval"], kind="stable").drop_duplicates("term").head(n_terms)
    return list(chosen.sort_index()["term"])


def linked_genes(table: pd.DataFrame, terms: list[str], n_genes: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the terms' tests that are significant or their best, and a row for each of those and a chosen gene."""
    check_count(n_genes, "n_genes")
    links = table[table["term"].isin(terms) & (table["fold_enrichment"] > 1)]
    links = links[(links["padj"] < SIGNIFICANT) | links.index.isin(links.groupby("term")["pval"].idxmin())]
    members = links.explode("genes").dropna(subset="genes").drop_duplicates(["term", "genes"], ignore_index=True)
    if members.empty:
        raise ValueError("No gene of these terms is left in `var_names`. Plot the object before it was subset.")
    members["shared"] = members.groupby("genes")["term"].transform("size")
    members = members.sort_values("shared", ascending=False, kind="stable", ignore_index=True)
    turns = members.groupby("term").cumcount().sort_values(kind="stable")
    return links, members[members["genes"].isin(members["genes"][turns.index].unique()[:n_genes])]


def _contrast_name(names: pd.Series, contrast: str | None) -> str:
    """Take a contrast in full, or by the condition that it compares."""
    by_condition = names[names.str.startswith(f"{contrast} vs ")]
    return (
        choose_label(contrast, names, "contrast")
        if by_condition.empty
        else choose_label(None, by_condition, "contrast")
    )
