"""Read tables from files as people save them."""

import io
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from .labels import label_text
from .options import logger, suggest

SEPARATORS = (",", ";", "\t", "|")
#: These can be levels, but among measurements they can only be gaps.
NO_MEASUREMENT = re.compile(
    r"[-\N{EN DASH}\N{EM DASH}?]+|n[./]?[adk]\.?|null|missing|unk(nown)?|unavailable"
    r"|not (available|applicable|assessed|done|known|measured|recorded|reported)"
)
#: Numbers by decimal mark, with or without grouped thousands. Leading zeros, or more digits than a float holds, mark
#: a code.
NUMBER = {
    mark: re.compile(
        rf"[+-]?((0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{group} ]\d{{3}})+)([{mark}]\d+)?|[{mark}]\d+)([eE][+-]?\d+)?"
        r"|[+-]?[Ii]nf"
    )
    for mark, group in (".,", ",.")
}
#: A number and its unit. Other letters, as in the stage 3A or the id 12b, make a label.
WITH_UNIT = re.compile(
    r"([-+\N{MINUS SIGN}]?[\d.,][\d., ]*?) ?(%|°[cf]?|y|yo|y/o|(?:yr|year|mo|mth|month|wk|week|day|hr|hour|min)s?\.?"
    r"(?: old)?|[mcμu]m[23²³]?|[kmμunp]g(?:/\w+)?|[mμ]l|mmhg|gy|(?<= )[dghlmw]|(?<= )\w+/\w+)"
)
SAME_UNIT = dict.fromkeys(["y", "yo", "y/o", "yr"], "year") | dict.fromkeys(["mo", "mth"], "month")
SAME_UNIT |= {"w": "week", "wk": "week", "d": "day", "h": "hour", "hr": "hour"}
#: Up to this many distinct numbers among text are levels, as in the stages 1, 2 and 3A, or the doses 5 mg and 10 mg.
MAX_LEVELS = 4


class Table(NamedTuple):
    """The cells below a header, not yet converted."""

    cells: pd.DataFrame
    #: The decimal marks that the file shows signs of.
    marks: set[str]


def tidy(value: object) -> str:
    """Write a name or id with single spaces and one spelling of each accent."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return " ".join(unicodedata.normalize("NFC", label_text(value)).split())


def fold(value: object) -> str:
    """Write a name or id for comparison in any letter case."""
    return tidy(value).casefold()


def id_key(value: object) -> str:
    """Write an id so that 007, 7 and 7.0 are alike. 1.10 and 1.1 differ, and so do 1.000 and 1."""
    text = fold(value)
    return number[1] if (number := re.fullmatch(r"0*(\d+)([.,]00?)?", text)) else text


def read_table(
    path: Path, on: str, subjects: Iterable[str], *, names: Sequence[str] | None, sheet: str | None, encoding: str
) -> Table:
    """Return the table whose header names ``on``, which also tells the separator and where a title ends."""
    is_workbook = path.suffix.lower() in {".xlsx", ".xlsm"}
    grids = _read_sheets(path, sheet, on) if is_workbook else _split_text(path, encoding)
    grids = {key: grid[grid.map(tidy).ne("").any(axis=1)] for key, grid in grids.items()}
    keys = {id_key(subject) for subject in subjects}
    tables = {key: rows for key, grid in grids.items() if (rows := _below_header(grid, on, keys, names)) is not None}
    if not tables:
        starts = [[tidy(cell) for cell in row if tidy(cell)] for grid in grids.values() for row in grid.to_numpy()[:5]]
        widest = max(starts, key=len, default=[])
        raise KeyError(
            f"{path.name} has no header with `on={on!r}` and other columns, parted by commas, semicolons, tabs or "
            f"bars if it is text. {suggest(on, widest)} If it has no header, name all its columns with "
            f"`names=[{on!r}, ...]`."
        )
    if is_workbook and len(tables) > 1:
        raise ValueError(f"The sheets {list(tables)} of {path.name} all have a column {on!r}. Choose one with `sheet`.")
    key = max(tables, key=lambda key: tables[key].loc[:, tables[key].columns != ""].count().sum())
    cells = tables[key]
    if not is_workbook:
        _check_widths(cells, on, keys, path)
    # An unnamed first column is the row numbers that pandas and R write.
    unnamed = (cells.columns == "") & cells.map(tidy).ne("").any().to_numpy()
    if places := [place + 1 for place in range(1, len(unnamed)) if unnamed[place]]:
        logger.warning("Columns %s of %s have values but no name in the header, and are left out.", places, path.name)
    cells = cells.loc[:, cells.columns != ""]
    marks = _decimal_marks(cells.loc[:, cells.columns.map(fold) != fold(on)].to_numpy().ravel())
    return Table(cells, marks or ({","} if key == ";" else set()))


def read_text(path: Path, encoding: str) -> str:
    """Return a file's text, with plain line ends and no byte-order mark."""
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not {encoding} text. Save it as plain text in UTF-8, or give its `encoding`: Excel on "
            "Windows writes 'cp1252' in Western Europe and the Americas, and 'utf-16' for 'Unicode Text'."
        ) from error


def _read_sheets(path: Path, sheet: str | None, on: str) -> dict[str, pd.DataFrame]:
    from openpyxl import load_workbook  # Slow to import.

    try:
        # openpyxl warns of drop-down lists and styles that it could not save again.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            grids = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
            book = load_workbook(path, keep_links=False)  # pandas does not tell which cells are merged.
    except BadZipFile as error:
        raise ValueError(f"{path.name} is not an xlsx workbook, or has a password. Save it again as xlsx.") from error
    if sheet is not None and sheet not in grids:
        raise KeyError(f"{path.name} has no sheet {sheet!r}. {suggest(sheet, grids)}")
    for name, grid in grids.items():
        _fill_merged(grid, book[name].merged_cells.ranges, on)
    return grids if sheet is None else {sheet: grids[sheet]}


def _fill_merged(grid: pd.DataFrame, merges: Iterable[Any], on: str) -> None:
    """Give a merged cell's value to all its rows. An id is not repeated, so its subject keeps one row."""
    holds_ids = grid.map(fold).eq(fold(on)).any().to_numpy()
    for merge in merges:
        row, column = merge.min_row - 1, merge.min_col - 1
        if row < len(grid) and column < grid.shape[1]:
            value = grid.iat[row, column]
            if not holds_ids[column] or fold(value) == fold(on):
                grid.iloc[row : merge.max_row, column] = value


def _split_text(path: Path, encoding: str) -> dict[str, pd.DataFrame]:
    """Split the file by each separator. Cells beyond the end of a row are NaN; blank ones are empty text."""
    if path.suffix.lower() in {".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip"}:
        raise ValueError(f"{path.suffix} files are not read. Save {path.name} as xlsx or CSV, or pass a DataFrame.")
    text = read_text(path, encoding)
    # Quoted cells may span lines, so the widest row is also sought without them.
    lines = text.split("\n") + re.sub(r'"[^"]*"', "", text).split("\n")
    grids = {}
    for separator in (each for each in SEPARATORS if each in text):
        try:
            grids[separator] = pd.read_csv(
                io.StringIO(text),
                sep=separator,
                names=range(max(line.count(separator) for line in lines) + 1),
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                engine="python",
            )
        except pd.errors.ParserError as error:
            if separator == max(SEPARATORS, key=re.sub(r'"[^"]*"|\d,\d', "", text).count):
                raise ValueError(f"{path.name} has a stray or unclosed quotation mark. Remove it. ({error})") from error
    return grids


def _below_header(grid: pd.DataFrame, on: str, keys: set[str], names: Sequence[str] | None) -> pd.DataFrame | None:
    """Return the rows below the header, or None if there is none. Columns without a name are called ""."""
    grid = grid.dropna(axis=1, how="all")
    if grid.empty:
        return None
    if names is not None:
        header = [*map(tidy, names), *[""] * grid.shape[1]][: grid.shape[1]]
        return grid.set_axis(header, axis=1) if grid.shape[1] >= len(names) else None
    text = grid.map(fold)
    places = np.argwhere(text.eq(fold(on)).to_numpy() & (text.ne("").sum(axis=1).to_numpy() > 1)[:, None])
    if len(places) == 0:
        return None
    # A title, a legend or a value can be the same word. The header is the last with the most subjects below it.
    is_subject = grid.map(id_key).isin(keys).to_numpy()
    counts = {int(row): is_subject[row + 1 :, column].sum() for row, column in places[::-1]}
    top = max(counts, key=counts.__getitem__) if any(counts.values()) else min(counts)
    first = text.iloc[top]
    for _, row in text.iloc[[row for row, count in counts.items() if row > top and count]].iterrows():
        if len(set(first) & set(row) - {""}) > 1 and not row.equals(first):
            raise ValueError(f"There are several tables with a column {on!r}, one below another. Keep one to a file.")
    return grid.iloc[top + 1 :].set_axis(grid.iloc[top].map(tidy).tolist(), axis=1)


def _check_widths(cells: pd.DataFrame, on: str, keys: set[str], path: Path) -> None:
    """Refuse rows that outrun the header, since their values may sit under the wrong names."""
    width = (cells.columns != "").nonzero()[0][-1] + 1
    # A footnote may hold any number of separators, so only subjects' rows count, unless every id has slid away.
    is_subject = cells.map(id_key).isin(keys)
    in_place = is_subject.loc[:, cells.columns.map(fold) == fold(on)].any(axis=1)
    rows = cells[in_place if in_place.any() else is_subject.any(axis=1)]
    lengths = rows.count(axis=1)
    wrong = rows.iloc[:, width:].map(tidy).ne("").any(axis=1) | (lengths > lengths[lengths >= width].min())
    if wrong.any():
        raise ValueError(
            f"Rows of {path.name} have more cells than its {width} column names, such as "
            f"{rows[wrong].iloc[0].dropna().tolist()}. Name every column (R's `write.table` leaves out the first "
            "name), and put quotation marks around values that hold the separator."
        )
    if len(short := rows[lengths < width]):
        example = short.iloc[0].dropna().tolist()
        logger.warning("Rows of %s such as %s are short. Their last columns are taken as missing.", path.name, example)


def _decimal_marks(cells: Iterable[object]) -> set[str]:
    """Return the marks of the numbers that can be read in one way only."""
    texts = {_split_unit(cell)[0] for cell in cells if isinstance(cell, str)}
    fits = [[mark for mark in NUMBER if NUMBER[mark].fullmatch(text)] for text in texts]
    return {marks[0] for marks in fits if len(marks) == 1}


def _split_unit(cell: Any) -> tuple[Any, str]:
    """Return a cell's number and unit, spelled so that y, yrs and years are alike; or the cell and no unit."""
    if not isinstance(cell, str):
        return cell, ""
    if not (found := WITH_UNIT.fullmatch(fold(cell))):
        return tidy(cell), ""
    unit = found[2].removesuffix(" old").rstrip("s.")
    return found[1], SAME_UNIT.get(unit, unit)


def _number(cell: Any, mark: str) -> float | None:
    if not isinstance(cell, str):
        return cell if type(cell) in {int, float} else None
    text = tidy(cell).replace("\N{MINUS SIGN}", "-")
    if not NUMBER[mark].fullmatch(text):
        return None
    text = re.sub("[, ]" if mark == "." else "[. ]", "", text).replace(",", ".")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _without_unit(cells: pd.Series) -> pd.Series | None:
    """Return measurements without the one unit that they share, or None if they are not such."""
    parts = pd.DataFrame(map(_split_unit, cells), cells.index, ["number", "unit"], dtype=object)
    numbers, units = parts["number"], sorted(set(parts["unit"]) - {""})
    is_number = numbers.map(lambda cell: any(_number(cell, mark) is not None for mark in NUMBER))
    if not units or numbers[is_number].nunique() <= MAX_LEVELS:
        return None
    # Beside 35%, a bare 0.4 may be 40%, as it is in a spreadsheet's cell with that format.
    if units == ["%"] and any(
        0 < (_number(str(n).replace(",", "."), ".") or 0) <= 1 for n in numbers[parts["unit"] == ""]
    ):
        units.append("fractions")
    if len(units) > 1:
        logger.warning("The column %r is kept as text, as it mixes the units %s. Convert them.", cells.name, units)
        return None
    logger.info("The column %r has the unit %r.", cells.name, units[0])
    return numbers.rename(cells.name)


def parse_cells(cells: pd.Series, marks: set[str], decimal: str | None) -> pd.Series:
    """Return a file's column, given without its missing values, as numbers or booleans if all cells are such."""
    if (words := cells.map(fold)).isin(["true", "false"]).all():
        return words == "true"
    if (bare := _without_unit(cells)) is not None:
        parsed = parse_cells(bare, marks, decimal)
        return parsed if pd.api.types.is_numeric_dtype(parsed) else cells
    point, comma = (pd.Series([_number(cell, mark) for cell in cells], cells.index) for mark in ".,")
    by_point, by_comma = point.notna().all(), comma.notna().all() and decimal != "."
    if not (by_point or by_comma):
        if decimal is None and (point.notna() | comma.notna()).all():
            examples = cells[point.isna()].iloc[0], cells[comma.isna()].iloc[0]
            raise ValueError(
                f"The column {cells.name!r} mixes decimal commas and points, as in {examples}. Use one of them, or "
                "pass `decimal='.'` to keep it as text."
            )
        numbers = point if point.count() >= comma.count() else comma
        if numbers.nunique() > max(MAX_LEVELS, cells[numbers.isna()].nunique()):
            if (is_gap := words.map(NO_MEASUREMENT.fullmatch).notna()).any():
                logger.info("Read %s in the column %r as missing.", cells[is_gap].unique().tolist(), cells.name)
                return parse_cells(cells[~is_gap], marks, decimal)
            logger.warning(
                "The column %r is kept as text because of %s. If these mean missing, list them in `na_values`.",
                cells.name,
                cells[numbers.isna()].unique()[:5].tolist(),
            )
        return cells
    if not by_comma or point.equals(comma):
        return point
    if decimal is not None:
        return comma
    # What is left is 1,5, 1,234 or 1.234. The rest of the file must agree on what they mean.
    example = next(cell for cell, one, other in zip(cells, point, comma, strict=True) if one != other)
    if "," in example and marks == {","}:
        return comma
    if by_point and "," not in marks and (marks or "," not in example):
        return point
    raise ValueError(
        f"The column {cells.name!r} has values such as {example!r}, and the file does not settle whether its decimal "
        "mark is a point or a comma. Pass `decimal='.'` or `decimal=','`."
    )
