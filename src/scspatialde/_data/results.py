"""Store and load the results of a differential expression tool.

Per-gene results go in ``varm``, so that they follow subsetting. Users' labels are only ever values, in ``uns``.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .labels import find_label
from .options import FORMAT_VERSION, check_key, suggest


class Status(StrEnum):
    """Why a row has the p-value that it has, or none."""

    OK = "ok"
    UNREPLICATED = "unreplicated"
    NOT_SELECTED = "not_selected"
    TOO_FEW_COUNTS = "too_few_counts"
    TOO_FEW_CELLS = "too_few_cells"
    NOT_CONVERGED = "not_converged"


STATUS_DTYPE = pd.CategoricalDtype([status.value for status in Status])


def check_result_key(adata: AnnData, key: str) -> None:
    """Refuse a key that cannot be saved, or under which something else is stored."""
    check_key(key, "key_added")
    foreign_uns = key in adata.uns and not _is_result(adata.uns[key])
    foreign_varm = key in adata.varm and not {"status", "status_0"} & set(getattr(adata.varm[key], "columns", ()))
    if foreign_uns or foreign_varm:
        raise ValueError(f"{key!r} holds something else in `uns` or `varm`, which would be lost. Change `key_added`.")


def write_results(
    adata: AnnData, key: str, tables: Sequence[pd.DataFrame], arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]
) -> None:
    """Write one table for each row of ``info["comparisons"]``, and further per-gene ``arrays`` beside them."""
    if len(tables) > 1:
        tables = [table.add_suffix(f"_{number}") for number, table in enumerate(tables)]
    adata.varm[key] = pd.concat(tables, axis=1).set_axis(adata.var_names.copy())
    for name, array in arrays.items():
        adata.varm[f"{key}_{name}"] = array
    adata.uns[key] = {"format_version": FORMAT_VERSION, **info}


def read_info(adata: AnnData, key: str) -> dict[str, Any]:
    """Return ``uns[key]``, or say which call makes it."""
    if not _is_result(adata.uns.get(key)):
        stored = [name for name, value in adata.uns.items() if _is_result(value)]
        remedy = f"Or pass another `key`. {suggest(key, stored)}" if stored else ""
        raise KeyError(f"No results under {key!r}. Run `scspatialde.tl.spatialdenet` first. {remedy}".strip())
    info = adata.uns[key]
    if info["format_version"] > FORMAT_VERSION:
        raise ValueError(f"The results under {key!r} were written by a newer scspatialde. Upgrade to read them.")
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
    names = [column.removesuffix("_0") for column in stored if column.endswith("_0")]
    return [stored[[f"{name}_{number}" for name in names]].set_axis(names, axis=1) for number in range(n_comparisons)]


def gene_positions(adata: AnnData, genes: Sequence[str]) -> np.ndarray:
    """Return where the genes are in ``var_names``, or name the nearest to one that is not there."""
    if wrong := [gene for gene in genes if not isinstance(gene, str)]:
        raise TypeError(f"Expected the name of one gene, not {wrong[0]!r}.")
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


def _is_result(value: object) -> bool:
    return isinstance(value, Mapping) and "comparisons" in value and "format_version" in value
