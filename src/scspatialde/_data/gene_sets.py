"""Read gene sets, and match them to the object's genes or markers."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .options import logger, suggest
from .tables import fold, read_text, tidy

Genes = str | Iterable[str]
type GeneSets = str | PathLike[str] | Mapping[str, Genes] | pd.DataFrame
#: Species share a few symbols, such as C3, so a mismatch of letter case need not leave the overlap empty.
CASE_FACTOR = 5
MAX_TABLE_COLUMNS = 10
WEIGHT = re.compile(r",-?\d+\.\d+\s*$")
#: The families that spreadsheets turn into dates, by the month's spellings, under their old and new symbols.
DATE_FAMILIES: dict[str, list[tuple[str, ...]]] = {
    "feb|fév|fev|02": [("FEB",)],
    "mar|mär|mrz|mrt|03": [("MARCH", "MARCHF"), ("MARC", "MTARC")],
    "apr|avr|abr|04": [("APR",)],
    "sep|set|09": [("SEPT", "SEPTIN", "SEP")],
    "oct|okt|ott|out|10": [("OCT",)],
    "nov|11": [("NOV",)],
    "dec|dez|déc|dic|12": [("DEC", "DELEC")],
}
DATES = (
    re.compile(r"(?P<day>\d\d?)[-./ ]+(?P<month>[^\W\d]{3,9})\.?([-./ ]+\d{2,4})?"),
    re.compile(r"(?P<month>[^\W\d]{3,9})[-./ ]+(?P<day>\d\d)"),
    re.compile(r"\d{4}-(?P<month>\d\d)-(?P<day>\d\d)( 00:00:00)?"),
)
#: Which number is the month depends on the country.
NUMERIC_DATE = re.compile(r"\d\d?[-./]\d\d?[-./]\d{2,4}")


def read_gene_sets(gene_sets: GeneSets, genes: pd.Series, encoding: str) -> pd.DataFrame:
    """Return a row for each ``source``, which is a set, and ``target``, which is one of its genes.

    The data's ``genes`` help to notice a file that is laid out otherwise.
    """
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
        pairs = _read_file(Path(gene_sets).expanduser(), genes, encoding)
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
    ours, theirs = (pd.Series(table["target"].unique(), dtype=object) for table in (symbols, pairs))
    _check_shared(ours, theirs)
    matched = pairs.assign(target=pairs["target"].map(_spelled_as(ours, theirs) | _from_dates(ours, theirs))).merge(
        symbols, on="target"
    )
    column, names = pd.factorize(matched["source"], sort=True)
    # Repeated entries are joined by "or".
    entries = np.ones(len(matched), dtype=bool), (matched["position"].to_numpy(), column)
    return names, sparse.csr_array(entries, shape=(n_vars, len(names)))


def _spelled_as(ours: pd.Series, theirs: pd.Series) -> dict[str, str]:
    """Match C1ORF43 to C1orf43, unless the data have several names that differ in letter case alone."""
    only = ours.set_axis(ours.str.upper())[lambda names: ~names.index.duplicated(keep=False)].to_dict()
    return {name: only.get(name.upper(), name) for name in theirs}


def _from_dates(ours: pd.Series, theirs: pd.Series) -> dict[str, str]:
    """Return the data's gene for each name that a spreadsheet has made a date, such as SEPT2 for 2-Sep."""
    known, restored, unclear = dict(zip(ours.str.upper(), ours, strict=True)), {}, []
    for name in theirs[~theirs.str.upper().isin(known)]:
        if NUMERIC_DATE.fullmatch(name):
            unclear.append(name)
        elif date := next(filter(None, (pattern.fullmatch(name) for pattern in DATES)), None):
            day, month = int(date["day"]), date["month"][:3].casefold()
            families = next((each for months, each in DATE_FAMILIES.items() if month in months.split("|")), [])
            genes = [known[symbol] for family in families for stem in family if (symbol := f"{stem}{day}") in known]
            # MARC1 and MARC2 give the same dates as MARCH1 and MARCH2, whichever of them the data have.
            if len(genes) == 1 and (len(families) == 1 or day > 2):
                restored[name] = genes[0]
            elif genes:
                unclear.append(name)
    if restored:
        logger.info("Read dates in the gene sets as genes: %s.", restored)
    if unclear:
        logger.warning(
            "A spreadsheet has turned genes of the sets into dates. These could be several genes, and are left out: "
            "%s. Use the original file.",
            unclear[:10],
        )
    return restored


def _read_file(path: Path, genes: pd.Series, encoding: str) -> pd.DataFrame:
    """Read a GMT file, or a table whose header has ``source`` and ``target``."""
    if not path.is_file():
        raise FileNotFoundError(f"No file {str(path)!r}. Gene sets are not downloaded: pass the path of a GMT file.")
    rows = _split_rows(read_text(path, encoding))
    for number, row in enumerate(rows):
        if {"source", "target"} <= set(header := [fold(field) for field in row[:MAX_TABLE_COLUMNS]]):
            table = pd.DataFrame(rows[number + 1 :]).reindex(columns=[header.index("source"), header.index("target")])
            return _tidy(table.set_axis(["source", "target"], axis=1))
    sets = [(tidy(row[0]), tidy(row[1]), row[2:]) for row in rows if any(row[2:])]
    # Two databases may have a set of one name, and their union is neither.
    uses = Counter(name for name, _ in {(name, description) for name, description, _ in sets})
    pairs = _pairs((f"{name} ({text})" if uses[name] > 1 else name, members) for name, text, members in sets)
    _check_descriptions([each[:2] for each in sets], {*genes, *pairs["target"].unique()}, path)
    return pairs


def _split_rows(text: str) -> list[list[str]]:
    lines = text.split("\n")
    if "\t" not in text:
        separator = max(",;", key=text.count)
        return [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
    # Spreadsheets put quotes around fields that hold a comma, and Enrichr puts a weight after a gene.
    rows = [line.replace('"', "").split("\t") for line in lines]
    return [row[:2] + [WEIGHT.sub("", gene) for gene in row[2:]] for row in rows]


def _check_descriptions(sets: list[tuple[str, str]], genes: set[str], path: Path) -> None:
    """Refuse a file whose second field holds genes, which would be lost. A regulon may name its own regulator."""
    found = [text for name, text in sets if text in genes and text not in name and fold(text) != "na"]
    if len(found) > len(sets) / 2:
        raise ValueError(
            f"The second field of {path.name} has genes such as {found[:3]}, where a GMT file has descriptions. Give "
            "each set a line with its name, a description, which may be empty, and then its genes."
        )


def _pairs(sets: Iterable[tuple[object, Genes]]) -> pd.DataFrame:
    listed = [(name, list(genes) if pd.api.types.is_list_like(genes) else [genes]) for name, genes in sets]
    return _tidy(pd.DataFrame(listed, columns=["source", "target"]).explode("target"))


def _tidy(pairs: pd.DataFrame) -> pd.DataFrame:
    text = pairs.dropna().astype(object).apply(lambda names: names.map({name: tidy(name) for name in names.unique()}))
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
