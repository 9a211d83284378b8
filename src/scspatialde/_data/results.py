"""Store and load the results of a differential expression tool.

Per-gene results go in ``varm``, so that they follow subsetting. Users' labels are only ever values, in ``uns``.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.compute import blocks
from .._core.counts import MIN_CELLS
from .._core.degman.change import CHANGES
from .._core.degman.laws import FAMILIES
from .._core.degman.permutation import METHODS
from .._core.spatialdenet.causes import CAUSES
from .counts import check_gene_names
from .labels import find_label
from .options import FORMAT_VERSION, check_key, check_writable, logger, suggest
from .ranking import LIMITS, scanpy_entries


class Status(StrEnum):
    """Why a row has the p-value that it has, or none."""

    OK = "ok"
    UNREPLICATED = "unreplicated"
    NOT_SELECTED = "not_selected"
    TOO_FEW_COUNTS = "too_few_counts"
    TOO_FEW_CELLS = "too_few_cells"
    NOT_CONVERGED = "not_converged"
    FILTERED = "filtered"
    NOT_ESTIMABLE = "not_estimable"


STATUS_DTYPE = pd.CategoricalDtype([status.value for status in Status])
#: anndata drops unused categories when it subsets, so they are put back on reading.
CATEGORIES = {
    "status": STATUS_DTYPE,
    "cause": pd.CategoricalDtype(CAUSES),
    "change": pd.CategoricalDtype(CHANGES),
    "pval_method": pd.CategoricalDtype(METHODS),
    "family_reference": pd.CategoricalDtype(FAMILIES),
    "family_compared": pd.CategoricalDtype(FAMILIES),
}
#: h5ad cannot save a DataFrame of more than about 4,090 columns. Further ones go under further keys.
MAX_COLUMNS = 4000
#: Effects are natural logs until they are put in a table.
LOG2 = np.log(2)
SIDES = ("reference", "compared")


class Collected(NamedTuple):
    """A tool's results, laid out as they are stored."""

    #: One for each row of ``info["comparisons"]``.
    tables: list[pd.DataFrame]
    #: Further per-gene arrays.
    arrays: dict[str, np.ndarray]
    info: dict[str, Any]


def fill_untested(tables: Sequence[pd.DataFrame | None], comparisons: pd.DataFrame) -> list[pd.DataFrame]:
    """Give each comparison that could not be made a table that says why. Refuse a run that tested no gene at all."""
    made = [table for table in tables if table is not None]
    if not any(table["status"].isin([Status.OK, Status.UNREPLICATED, Status.FILTERED]).any() for table in made):
        raise ValueError(f"No chosen gene could be tested: a gene must be detected in at least {MIN_CELLS} cells.")

    def untested(has_cells: bool) -> pd.DataFrame:
        status = [(Status.NOT_ESTIMABLE if has_cells else Status.TOO_FEW_CELLS).value] * len(made[0])
        flags = dict.fromkeys(made[0].select_dtypes(bool), False)
        return (
            made[0].iloc[:0].reindex(made[0].index).assign(status=pd.Categorical(status, dtype=STATUS_DTYPE), **flags)
        )

    has_cells = (comparisons[["n_cells_reference", "n_cells_compared"]] > 0).all(axis=1)
    return [untested(both) if table is None else table for table, both in zip(tables, has_cells, strict=True)]


def warn_if_unreplicated(comparisons: pd.DataFrame, tables: Sequence[pd.DataFrame]) -> None:
    """Say which comparisons have a single subject on a side."""
    lone = [(table["status"] == Status.UNREPLICATED.value).any() for table in tables]
    if any(lone):
        logger.warning(
            "These (split, contrast) comparisons rest on one subject on a side: %s. Their p-values say how far a gene "
            "stands out from the others in these subjects; they cannot show that the condition is the cause.",
            list(comparisons.loc[lone, ["split", "contrast"]].itertuples(index=False, name=None)),
        )


def check_result_key(adata: AnnData, key: str) -> None:
    """Refuse a key that cannot be saved, or under which something else is stored."""
    check_key(key, "key_added")
    check_writable(adata)
    foreign_uns = key in adata.uns and not _is_result(adata.uns[key])
    foreign_varm = key in adata.varm and not {"status", "status_0"} & set(getattr(adata.varm[key], "columns", ()))
    if foreign_uns or foreign_varm:
        raise ValueError(f"{key!r} holds something else in `uns` or `varm`, which would be lost. Change `key_added`.")


def write_results(adata: AnnData, key: str, results: Collected, info: Mapping[str, Any]) -> None:
    """Write the results, with further ``info`` about the run, and the record arrays that scanpy reads."""
    tables = results.tables
    entries = {"n_genes": adata.n_vars, **info, **results.info}
    if not (for_scanpy := scanpy_entries(adata, entries["params"], entries["comparisons"], tables)):
        logger.warning(
            "The results are complete, but scanpy's functions cannot read them: its layout is limited to %s. Choose a "
            "part for them with `scspatialde.get.rank_genes_groups`.",
            LIMITS,
        )
    if len(tables) > 1:
        tables = [table.add_suffix(f"_{number}") for number, table in enumerate(tables)]
    for stale in _table_keys(adata, key)[1:]:
        del adata.varm[stale]
    for number, part in enumerate(blocks(len(tables), MAX_COLUMNS // tables[0].shape[1])):
        table = pd.concat(tables[part], axis=1) if len(tables) > 1 else tables[0]
        table.index = adata.var_names.copy()
        adata.varm[_table_key(key, number)] = table
    for name, array in results.arrays.items():
        adata.varm[f"{key}_{name}"] = array
    write_info(adata, key, **entries | for_scanpy)


def write_info(adata: AnnData, key: str, **entries: Any) -> None:
    """Store what is not laid out by cell, subject or gene, with the format's version."""
    stored = {
        name: with_text_index(value) if isinstance(value, pd.DataFrame) else value for name, value in entries.items()
    }
    adata.uns[key] = {"format_version": FORMAT_VERSION, **stored}


def with_text_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a table the kind of index that h5ad and zarr keep."""
    return frame.set_axis(np.arange(len(frame)).astype(str))


def check_format(info: object, key: str) -> None:
    """Refuse results of a later format. Nothing else of their layout is known, so this check comes first."""
    if isinstance(info, Mapping) and info.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError(f"The results under {key!r} were written by a newer scspatialde. Upgrade to read them.")


def read_info(adata: AnnData, key: str, tool: str | None = None) -> dict[str, Any]:
    """Return ``uns[key]``, or say which call makes it. ``tool`` is the one that must have written it, if any."""
    check_format(info := adata.uns.get(key), key)
    if not _is_result(info):
        stored = [name for name, value in adata.uns.items() if _is_result(value)]
        remedy = f"Or pass another `key`. {suggest(key, stored)}" if stored else ""
        needed = tool or ("degman" if key == "degman" else "spatialdenet")
        raise KeyError(f"No results under {key!r}. Run `scspatialde.tl.{needed}` first. {remedy}".strip())
    if tool not in (None, writer := info["params"]["tool"]):
        raise ValueError(f"This needs results of `tl.{tool}`; those under {key!r} are of `tl.{writer}`.")
    return dict(info)


def read_varm(adata: AnnData, key: str) -> Any:
    """Return ``varm[key]``, which some operations drop while they keep ``uns``."""
    if key not in adata.varm:
        raise KeyError(f"`adata.varm[{key!r}]` is gone, as after `anndata.concat`. Run the tool again.")
    return adata.varm[key]


def read_tables(adata: AnnData, key: str) -> list[pd.DataFrame]:
    """Return one table for each comparison, with plain column names."""
    n_comparisons, stored = len(read_info(adata, key)["comparisons"]), read_varm(adata, key)
    if n_comparisons == 1:
        return [stored]
    stored = pd.concat([adata.varm[part] for part in _table_keys(adata, key)], axis=1)
    names = [column.removesuffix("_0") for column in stored if column.endswith("_0")]
    return [stored[[f"{name}_{number}" for name in names]].set_axis(names, axis=1) for number in range(n_comparisons)]


def gene_positions(adata: AnnData, genes: Sequence[str]) -> np.ndarray:
    """Return where the genes are in ``var_names``, or name the nearest to one that is not there."""
    if wrong := [gene for gene in genes if not isinstance(gene, str)]:
        raise TypeError(f"Expected the name of one gene, not {wrong[0]!r}.")
    check_gene_names(adata)
    positions = adata.var_names.get_indexer(genes)
    if (positions < 0).any():
        unknown = genes[positions.argmin()]
        raise KeyError(f"No gene {unknown!r} in `adata.var_names`. {suggest(unknown, adata.var_names)}")
    return positions


def choose_label(label: object, known: pd.Series, argument: str) -> str:
    """Return the label as stored. It may be left out where there is only one."""
    names = list(known.unique())
    if label is None:
        if len(names) > 1:
            raise ValueError(f"The results have several values of `{argument}`; pass one. {suggest('', names)}")
        return str(names[0])
    if (name := find_label(label, names)) is None:
        raise KeyError(f"No results for `{argument}={label!r}`. {suggest(label, names)}")
    return name


def _table_key(key: str, number: int) -> str:
    return f"{key}_continued{number}" if number else key


def _table_keys(adata: AnnData, key: str) -> list[str]:
    return list(takewhile(lambda name: name in adata.varm, (_table_key(key, number) for number in count())))


def _is_result(value: object) -> bool:
    return isinstance(value, Mapping) and "comparisons" in value and "format_version" in value
