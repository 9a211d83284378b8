"""Read the columns of a design, and tell those of samples from those of single cells."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.types import Bools, Floats, Ints
from .design import Split, Study, check_samples
from .formula import Formula
from .labels import label_numbers, read_column, read_labels
from .options import logger

#: Recurring whole numbers are taken for codes if they are few, or run from 0 or 1 without a gap and are not many.
FEW_CODES, MAX_CODE = 8, 50
#: A column describes samples if no more than this share of its variation lies among their cells.
MAX_WITHIN_SHARE = 0.1
MAX_CELL_COLUMNS = 100
#: Up to this many distinct times are always levels.
FEW_TIMES = 4


class Variables(NamedTuple):
    """The design's columns, with a row for each cell."""

    #: Its samples are divided by the columns of ``of_samples``.
    study: Study
    #: Without the covariates of cells.
    formula: Formula
    #: Categories, with text labels, or floats.
    of_samples: pd.DataFrame
    of_cells: Floats
    cell_names: list[str]
    #: The columns of ``of_samples`` that may differ within a subject's part of a section.
    dividing: list[str]


def read_variables(
    adata: AnnData,
    study: Study,
    formula: Formula,
    *,
    condition_key: str,
    continuous: bool = False,
    time_key: str | None = None,
    section: Ints | None = None,
    all_of_cells: bool = False,
) -> Variables:
    """Read all columns of the formula. One that differs within a sample's part of a ``section`` is of cells."""
    if not continuous and condition_key in formula.computed:
        raise ValueError(
            f"`design` computes with {condition_key!r}. For a continuous condition, pass `reference=None`."
        )
    condition = _doses(study, condition_key) if continuous else pd.Categorical.from_codes(*study.condition)
    of_samples, of_cells = pd.DataFrame({condition_key: condition}), {}
    labelled, unit, dividing = study.labelled, study.sample_ids, [condition_key]
    if time_key is not None:
        dividing.append(time_key)
        of_samples[time_key] = _read_times(adata, time_key, formula, study)
        unit = _cross([unit, of_samples[time_key]])
    part = unit if section is None else _cross([unit, section])

    for name in (name for name in formula.columns if name not in of_samples):
        if name not in adata.obs and name in adata.obsm and formula.is_additive(name):
            of_cells[name] = _numbers(np.asarray(adata.obsm[name]), f"obsm[{name!r}]")
            continue
        values = _read_variable(adata, name, formula, study)
        settled = None if all_of_cells else _settle(values, name, labelled, unit, part)
        if settled is not None:
            of_samples[name] = settled
        elif formula.is_additive(name):
            of_cells[name] = values[:, None] if isinstance(values, np.ndarray) else _indicators(values, name)
        elif isinstance(values, np.ndarray):
            raise ValueError(
                f"{name!r} differs from cell to cell, so `design` can only add it as it is. Store any transform of it "
                "in `adata.obs`; to cross it with another column, bin it."
            )
        else:
            of_samples[name] = values
            dividing.append(name)

    covariates = np.hstack([np.empty((adata.n_obs, 0)), *of_cells.values()])
    _check_width(covariates.shape[1], list(of_cells))
    others = of_samples.drop(columns=condition_key)
    known = others.notna().all(axis=1).to_numpy() & ~np.isnan(covariates).any(axis=1)
    stratum = _cross([others[name] for name in others]) if others.shape[1] else study.stratum
    complete = study._replace(stratum=np.where(known, stratum, -1))
    _report_missing(study, complete, [*others, *of_cells])
    check_samples(complete, list(of_samples))
    return Variables(complete, formula.without(list(of_cells)), of_samples, covariates, list(of_cells), dividing)


def sample_table(variables: Variables, splits: list[Split]) -> tuple[pd.DataFrame, Ints, list[Ints]]:
    """Return the variables and the subject of each sample that is in any split, and each split's rows among them."""
    study, of_samples = variables.study, variables.of_samples
    ids, first = study.sample_ids, np.concatenate([split.first for split in splits])
    found, position = np.unique(ids[first], return_index=True)
    table = of_samples.iloc[first[position]].reset_index(drop=True)
    # The first column, the condition, keeps its levels, as each has a row in the results.
    for name in table.iloc[:, 1:].select_dtypes("category"):
        table[name] = table[name].cat.remove_unused_categories()
    rows = [np.searchsorted(found, ids[split.first]) for split in splits]
    return table, study.subject.codes[first[position]], rows


def _read_variable(adata: AnnData, name: str, formula: Formula, study: Study) -> pd.Categorical | Floats:
    column, labelled = read_column(adata, name, "covariates"), study.labelled
    numeric = column.dtype.kind in "iuf" and name not in formula.categorical
    if name in formula.computed and not numeric:
        raise TypeError(f"`design` computes with {name!r}, which must then hold numbers, and not be in `C()`.")
    if numeric:
        values = _numbers(column.to_numpy(np.float64, na_value=np.nan), f"obs[{name!r}]")
        if name in formula.computed or not _are_codes(values[labelled], study.subject.codes[labelled]):
            return values
        logger.info("Reading the few whole numbers of %r as categories. `I()` in `design` keeps numbers.", name)
    return pd.Categorical.from_codes(*read_labels(adata, name, "covariates", labelled))


def _are_codes(values: Floats, subject: Ints) -> bool:
    """Tell labels, such as those of batches or clusters, from measurements. They are whole numbers, and they recur."""
    known = ~np.isnan(values)
    levels = np.unique(values[known])
    if len(levels) == 0 or len(levels) > MAX_CODE or (levels % 1).any():
        return False
    few = len(levels) <= FEW_CODES or (levels[0] in (0, 1) and bool((np.diff(levels) == 1).all()))
    return few and int(_cross([subject[known], values[known]]).max()) + 1 >= 2 * len(levels)


def _settle(
    values: pd.Categorical | Floats, name: str, labelled: Bools, unit: Ints, part: Ints
) -> pd.Categorical | Floats | None:
    """Return the values made constant in each ``part``, or None if they truly differ from cell to cell.

    The cells of a sample could not show the effect of a column that differs among them only by slips or by noise.
    """
    numbers = values if isinstance(values, np.ndarray) else np.where(values.codes < 0, np.nan, values.codes)
    known = labelled & ~np.isnan(numbers)
    own, part = pd.Series(numbers[known]), part[known]
    if not (own.groupby(part).nunique() > 1).any():
        return values
    settled = numbers.copy()
    if isinstance(values, np.ndarray):
        # The mean of the whole sample where that will do, since sections with different values become samples.
        for group in (unit[known], part):
            settled[known] = own.groupby(group).transform("mean")
            if (own - settled[known]).var() <= MAX_WITHIN_SHARE * own.var():
                logger.info("%r differs mainly between samples, so it enters as each one's mean.", name)
                return settled
        return None
    sizes = own.groupby(part).value_counts().reset_index(level=1)
    settled[known] = sizes.iloc[:, 0].groupby(level=0).first()[part]
    if (n_strays := (own != settled[known]).sum()) > MAX_WITHIN_SHARE * (len(own) - own.value_counts().max()):
        return None
    logger.warning("%d cells have another %r than the rest of their sample, whose label they get.", n_strays, name)
    return pd.Categorical.from_codes(np.nan_to_num(settled, nan=-1).astype(np.int64), values.categories)


def _read_times(adata: AnnData, key: str, formula: Formula, study: Study) -> pd.Categorical | Floats:
    """Return levels, so that no shape is assumed, unless the times are numbers too scattered to have replicates."""
    column, labelled = read_column(adata, key, "time_key"), study.labelled
    levels = pd.Categorical.from_codes(*read_labels(adata, key, "time_key", labelled))
    if len(levels.categories) < 2:
        raise ValueError(f"`obs[{key!r}]` has only the time {levels.categories[0]!r}. Leave `time_key` out.")
    if column.dtype.kind not in "iuf" or key in formula.categorical:
        return levels
    visits = pd.DataFrame({"condition": study.condition.codes, "time": levels.codes, "subject": study.subject.codes})
    subjects = visits[labelled].drop_duplicates().groupby(["condition", "time"]).size()
    replicated = len(levels.categories) <= FEW_TIMES or subjects[subjects > 1].sum() >= 0.75 * subjects.sum()
    if replicated and key not in formula.computed:
        return levels
    logger.info("Reading %r as a number. For the effect at each visit, round the times to the planned ones.", key)
    return _numbers(column.to_numpy(np.float64, na_value=np.nan), f"obs[{key!r}]")


def _doses(study: Study, key: str) -> Floats:
    doses = label_numbers(study.condition.names)
    if not np.isfinite(doses).all():
        raise ValueError(
            f"`reference=None` asks for a continuous condition, but `obs[{key!r}]` holds "
            f"{study.condition.names[np.isfinite(doses).argmin()]!r}. Name the condition that is the `reference`."
        )
    return np.append(doses, np.nan)[study.condition.codes]


def _numbers(values: np.ndarray, where: str) -> Floats:
    if values.dtype.kind not in "biuf" or np.isinf(values).any():
        raise ValueError(f"`{where}` must hold finite numbers, or NaN where they are missing.")
    return values.astype(np.float64)


def _cross(columns: list[np.ndarray | pd.Series]) -> Ints:
    """Return a code for each combination of values, in their order."""
    frame = pd.DataFrame(dict(enumerate(columns)))
    return frame.groupby(list(frame), observed=True, dropna=False).ngroup().to_numpy()


def _indicators(values: pd.Categorical, name: str) -> Floats:
    """Return a column for each level, with NaN where the label is missing."""
    _check_width(n_levels := len(values.categories), [name])
    return np.vstack([np.eye(n_levels), np.full(n_levels, np.nan)])[values.codes]


def _check_width(n_columns: int, names: list[str]) -> None:
    if n_columns > MAX_CELL_COLUMNS:
        raise ValueError(
            f"The covariates {names} differ from cell to cell and need {n_columns:,} columns; the limit is "
            f"{MAX_CELL_COLUMNS}. Merge rare levels, and store numbers as numbers, not as text."
        )


def _report_missing(before: Study, after: Study, names: list[str]) -> None:
    if before.labelled.any() and not after.labelled.any():
        raise ValueError(f"No cell has a value in all of {names}. Leave out the column that is missing.")
    had, have = (
        np.bincount(each.subject.codes[each.labelled], minlength=len(each.subject.names)) for each in (before, after)
    )
    if lost := [before.subject.names[code] for code in np.flatnonzero((had > 0) & (have == 0))]:
        logger.warning("These subjects are left out, as they lack a value in one of %s: %s.", names, lost)
