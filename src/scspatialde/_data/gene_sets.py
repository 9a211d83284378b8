"""Read gene sets, and match them to the object's genes or markers."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .options import logger, suggest

Genes = str | Iterable[str]
GeneSets: TypeAlias = str | PathLike[str] | Mapping[str, Genes] | pd.DataFrame
#: Species share a few symbols, such as C3, so a mismatch of letter case need not leave the overlap empty.
CASE_FACTOR = 5


def read_gene_sets(gene_sets: GeneSets) -> pd.DataFrame:
    """Return a row for each ``source``, which is a set, and ``target``, which is one of its genes."""
    if isinstance(gene_sets, pd.DataFrame):
        if not {"source", "target"} <= set(gene_sets):
            raise ValueError(
                "A table of gene sets needs the columns 'source', for the set, and 'target', for the gene. It has "
                f"{list(gene_sets)[:8]}. Rename them."
            )
        pairs = _tidy(gene_sets[["source", "target"]])
    elif isinstance(gene_sets, Mapping):
        pairs = _pairs(gene_sets.items())
    elif isinstance(gene_sets, str | PathLike):
        pairs = _pairs(_read_gmt(Path(gene_sets).expanduser()))
    else:
        raise TypeError(
            "`gene_sets` must be the path of a GMT file, a dict from names to genes, or a table with the columns "
            f"'source' and 'target', not {type(gene_sets).__name__}."
        )
    if pairs.empty:
        raise ValueError(
            "`gene_sets` holds no genes. A GMT file has a line for each set: its name, a description and its genes, "
            "with tabs between them."
        )
    return pairs


def read_symbols(adata: AnnData, gene_symbols: str | Mapping[str, Genes] | None) -> pd.DataFrame:
    """Return a row for each ``position`` in ``var_names`` and ``target``, a gene that it stands for."""
    symbols: Iterable[Genes] = adata.var_names
    if isinstance(gene_symbols, str):
        if gene_symbols not in adata.var:
            raise KeyError(
                f"`gene_symbols={gene_symbols!r}` is not a column of `var`. {suggest(gene_symbols, adata.var)}"
            )
        symbols = adata.var[gene_symbols]
    elif isinstance(gene_symbols, Mapping):
        unknown = [marker for marker in gene_symbols if marker not in adata.var_names]
        if unknown and len(unknown) == len(gene_symbols):
            raise KeyError(
                f"The keys of `gene_symbols` must be in `var_names`, and none is, such as {unknown[0]!r}. "
                f"{suggest(unknown[0], adata.var_names)}"
            )
        if unknown:
            logger.warning("%d keys of `gene_symbols` are not in `var_names`, such as %s.", len(unknown), unknown[:5])
        symbols = [gene_symbols.get(marker, marker) for marker in adata.var_names]
    elif gene_symbols is not None:
        raise TypeError(f"`gene_symbols` must be a dict or name a column of `var`, not {type(gene_symbols).__name__}.")
    return _pairs(enumerate(symbols)).astype({"source": np.int64}).rename(columns={"source": "position"})


def match_sets(pairs: pd.DataFrame, symbols: pd.DataFrame, n_vars: int) -> tuple[pd.Index, sparse.csr_array]:
    """Return the names of the sets that have any of the genes, and genes by sets. A marker is in a set at most once."""
    _check_shared(pd.Series(symbols["target"].unique(), dtype=object), pd.Series(pairs["target"].unique()))
    matched = pairs.merge(symbols, on="target")
    column, names = pd.factorize(matched["source"], sort=True)
    # Repeated entries are joined by "or".
    entries = np.ones(len(matched), dtype=bool), (matched["position"].to_numpy(), column)
    return names, sparse.csr_array(entries, shape=(n_vars, len(names)))


def _read_gmt(path: Path) -> list[tuple[str, list[str]]]:
    if not path.is_file():
        raise FileNotFoundError(f"No file {str(path)!r}. Gene sets are not downloaded: pass the path of a GMT file.")
    # Descriptions come in any encoding, and spreadsheets put quotes around fields that hold a comma.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    rows = [line.replace('"', "").split("\t") for line in lines]
    return [(fields[0], fields[2:]) for fields in rows]


def _pairs(sets: Iterable[tuple[object, Genes]]) -> pd.DataFrame:
    listed = [(name, list(genes) if pd.api.types.is_list_like(genes) else [genes]) for name, genes in sets]
    return _tidy(pd.DataFrame(listed, columns=["source", "target"]).explode("target"))


def _tidy(pairs: pd.DataFrame) -> pd.DataFrame:
    text = pairs.dropna().astype(str).apply(lambda column: column.str.strip())
    return text[(text != "").all(axis=1)]


def _check_shared(ours: pd.Series, theirs: pd.Series) -> None:
    n_shared, n_but_for_case = ours.isin(theirs).sum(), ours.str.upper().isin(theirs.str.upper()).sum()
    if n_shared and n_but_for_case <= CASE_FACTOR * n_shared:
        return
    remedy = (
        f"{n_but_for_case} would match but for letter case, so the sets may be for another species: human symbols are "
        "written like 'GFAP', and mouse ones like 'Gfap'."
        if n_but_for_case
        else "Check the species and the letter case."
    )
    raise ValueError(
        f"The gene sets share {n_shared or 'no'} genes with the data. They have names like {theirs[:3].tolist()}, and "
        f"the data {ours[:3].tolist()}. {remedy} To translate ids or protein markers, pass `gene_symbols`."
    )
