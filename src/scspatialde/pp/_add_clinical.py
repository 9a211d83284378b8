import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.options import check_adata, logger, suggest
from .._data.tables import fold, id_key, parse_cells, read_table, tidy

#: In any letter case. The point is SAS's and Stata's. "None" and "null" can be real levels.
MISSING = ("", ".", "NA", "N.A.", "NaN", "N/A", "<NA>")
#: As they appear once a sheet is saved as text.
SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


def add_clinical(
    cohort: AnnData,
    table: pd.DataFrame | str | PathLike[str],
    *,
    on: str,
    columns: Sequence[str] | None = None,
    keep_unmatched: bool = False,
    overwrite: bool = False,
    na_values: Sequence[object] = (),
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8",
) -> None:
    """Join a clinical table to the subjects of a cohort.

    Parameters
    ----------
    cohort
        An AnnData with subject ids in ``obs_names``.
    table
        A DataFrame, or a CSV, TSV or xlsx file, with a row for each subject. Other rows are ignored.
    on
        The table's column of ids. An id without an exact match is matched whatever its letter case, and as a whole
        number: ``007``, ``7`` and ``7.0`` are alike.
    columns
        The columns to add. By default, all but ``on``.
    keep_unmatched
        Give missing values to subjects that have no row, instead of refusing.
    overwrite
        Replace columns of ``obs`` that hold other values, instead of refusing.
    na_values
        What means missing besides blanks, NA, NaN and N/A, such as ``["unknown", -99]``, in any letter case.
    names
        The names of all columns, for a file without a header.
    sheet
        The sheet's name, if several in a workbook have the column ``on``.
    decimal
        The decimal mark, for a file that leaves values such as ``1,234`` in doubt.
    encoding
        The encoding of a text file.

    Returns
    -------
    Nothing. Adds columns of numbers, booleans or categories to ``cohort.obs``. Dates become text, and a slash in a
    name becomes "_", so that the cohort can be saved.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import scspatialde as ssd
    >>> cohort = ssd.pp.cohort_from_networks([np.eye(2)] * 2, subjects=["007", "012"], genes=["CD3", "CD8"])
    >>> table = pd.DataFrame({"patient": [12, 7, 30], "age": [61, 48, 75], "died": ["no", "yes", "no"]})
    >>> ssd.pp.add_clinical(cohort, table, on="patient")
    >>> cohort.obs
         age died
    007   48  yes
    012   61   no
    """
    check_adata(cohort)
    if decimal not in {None, ".", ","}:
        raise ValueError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    if isinstance(table, pd.DataFrame):
        in_index = fold(on) in map(fold, table.index.names) and fold(on) not in map(fold, table.columns)
        cells, marks = table.reset_index(allow_duplicates=True) if in_index else table, None
    elif isinstance(table, str | PathLike):
        if names is not None and fold(on) not in map(fold, names):
            raise ValueError(f"`names` must list all columns of the file, {on!r} among them.")
        path = Path(table).expanduser()
        cells, marks = read_table(path, on, cohort.obs_names, names=names, sheet=sheet, encoding=encoding)
    else:
        raise TypeError(f"`table` must be a DataFrame or the path of a file, not {type(table).__name__}.")

    header = [tidy(name) for name in cells.columns]
    id_place = _find(on, header)
    places = range(len(header)) if columns is None else [_find(name, header) for name in _listed(columns)]
    added = {place: _storable_name(header[place], cohort) for place in places if place != id_place}
    if repeated := [name for name, count in Counter(added.values()).items() if count > 1]:
        raise ValueError(f"Several columns are called {repeated}. Rename them, or choose others with `columns`.")
    rows = _match(cohort.obs_names, [tidy(each) for each in cells.iloc[:, id_place]], keep_unmatched)

    missing = set(map(fold, [*MISSING, *SPREADSHEET_ERRORS, *_listed(na_values)]))
    obs, clashes = cohort.obs.copy(), []
    for place, name in added.items():
        values = cells.iloc[:, place].reset_index(drop=True).reindex(np.unique(rows[rows >= 0]))
        values = _without(values, missing)
        if marks is not None:
            # Only once it is a number does -99,00 equal -99.
            values = _without(parse_cells(values, marks, decimal), missing)
        column = _storable(values, rows).set_axis(obs.index)
        if overwrite or name not in obs:
            obs[name] = column
        elif list(map(_text, obs[name])) != list(map(_text, column)):
            clashes.append(name)
    if clashes:
        raise ValueError(
            f"`obs` already has the columns {clashes}, with other values. Pass `overwrite=True` to replace them, or "
            "choose others with `columns`."
        )
    cohort.obs = obs
    logger.info("Added %d columns for %d of %d subjects.", len(added), (rows >= 0).sum(), len(rows))


def _listed(values: object) -> list:
    return np.atleast_1d(np.array(list(values) if isinstance(values, set) else values, dtype=object)).tolist()


def _without(values: pd.Series, missing: set[str]) -> pd.Series:
    return values.loc[[fold(value) not in missing for value in values]]


def _some(ids: Sequence[object]) -> str:
    return f"{list(ids[:20])}" + (f" and {len(ids) - 20} more" if len(ids) > 20 else "")


def _find(name: str, header: list[str]) -> int:
    """Return a column's place. Letter case counts only where it tells columns apart."""
    spell = tidy if tidy(name) in header else fold
    places = [place for place, each in enumerate(header) if spell(each) == spell(name)]
    if not places:
        raise KeyError(f"The table has no column {name!r}. {suggest(name, header)}")
    if len(places) > 1:
        raise ValueError(f"The table has {len(places)} columns called {name!r}. Rename all but one.")
    return places[0]


def _match(subjects: pd.Index, ids: list[str], keep_unmatched: bool) -> np.ndarray:
    """Return each subject's row, or -1."""
    names = [tidy(subject) for subject in subjects]
    taken, with_row = set(names), set(ids)
    alike = defaultdict(list)
    for row, each in enumerate(ids):
        alike[id_key(each)].append(row)
    claims = Counter(id_key(name) for name in taken - with_row)
    rows, repeated, unclear = np.full(len(names), -1), [], {}
    for place, name in enumerate(names):
        near = alike[id_key(name)]
        # A row that spells a subject exactly is that subject's alone.
        found = [row for row in near if ids[row] == name] or [row for row in near if ids[row] not in taken]
        if len(found) > 1 and len({ids[row] for row in found}) == 1:
            repeated.append(ids[found[0]])
        elif len(found) > 1 or (found and name not in with_row and claims[id_key(name)] > 1):
            unclear[name] = [ids[row] for row in found]
        elif found:
            rows[place] = found[0]
    if repeated:
        raise ValueError(f"These ids are repeated in the table: {_some(repeated)}. Keep one row for each subject.")
    if unclear:
        raise ValueError(
            f"These subjects and ids of the table are ambiguous: {_some(list(unclear.items()))}. Keep one row for each "
            "subject, with its id spelled as in `obs_names`."
        )
    extra = [ids[row] for row in np.setdiff1d(np.arange(len(ids)), rows)]
    if (absent := subjects[rows < 0].tolist()) and not (keep_unmatched and len(absent) < len(rows)):
        remedy = "Check `on`." if len(absent) == len(rows) else "Drop them, or pass `keep_unmatched=True`."
        raise ValueError(
            f"{len(absent)} of {len(rows)} subjects have no row in the table: {_some(absent)}. Its unused ids are "
            f"{_some(extra)}. {remedy}"
        )
    if extra:
        logger.info("Ignored %d rows that match no subject: %s.", len(extra), _some(extra))
    if twins := [each for each in extra if len(set(alike[id_key(each)]).intersection(rows))]:
        logger.warning("The rows %s are ignored: their ids resemble a subject's that has an exact match.", _some(twins))
    return rows


def _storable_name(name: str, cohort: AnnData) -> str:
    name = re.sub(r"[/\\]", "_", name)
    return f"{name}_" if name in {"", ".", "..", "_index", cohort.obs.index.name} else name


def _text(value: object) -> str:
    if isinstance(value, datetime) and not pd.isna(value):
        return value.isoformat(sep=" ").removesuffix(" 00:00:00")
    return tidy(value)


def _storable(values: pd.Series, rows: np.ndarray) -> pd.Series:
    """Arrange the values that are not missing by subject, in a type that h5ad and zarr can hold."""
    if values.empty:
        return pd.Series(np.nan, rows)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.remove_unused_categories()
        if values.cat.categories.dtype.kind in "biuf":
            return values.reindex(rows)
        levels = pd.CategoricalDtype(list(dict.fromkeys(map(_text, values.cat.categories))), values.cat.ordered)
        return values.astype(object).map(_text).astype(levels).reindex(rows)
    kind = pd.api.types.infer_dtype(values)
    if kind == "boolean":
        return values.astype(bool if np.isin(rows, values.index).all() else "boolean").reindex(rows)
    if kind in {"integer", "floating", "mixed-integer-float", "decimal"}:
        return values.astype(np.int64 if kind == "integer" else np.float64).reindex(rows)
    return values.astype(object).map(_text).astype("category").reindex(rows)
