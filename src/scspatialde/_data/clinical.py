"""Read a cohort's outcome and covariates from ``obs``."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.bsnmani.outcomes import BINARY, CONTINUOUS, SURVIVAL, Subjects
from .._core.bsnmani.scores import log_rank
from .._core.pvalues import normal_pvalues
from .._core.types import Floats, Ints
from .labels import find_label, read_column, read_labels
from .options import logger, suggest

#: Spellings that leave no doubt which level is the case or the event. 1 and 2 are used both ways round.
YES = {"1", "true", "t", "yes", "y", "dead", "deceased", "died", "death", "event", "case", "positive"}
NO = {"0", "false", "f", "no", "n", "alive", "living", "censored", "control", "negative"}
#: In a column of such a name, 1 or "yes" may mean that there was no event, unless the values themselves say.
REVERSED = re.compile("cens|alive|living|survived|free", re.IGNORECASE)
WORDS_OF_DEATH = {"dead", "deceased", "died", "death", "event"}
#: Columns of `pp.coexpression` that alter networks for technical reasons, and the p at which a link is reported.
TECHNICAL, TECHNICAL_P = ("n_cells", "mean_total"), 0.005
MIN_SUBJECTS, MIN_EVENTS = 6, 2


class Clinical(NamedTuple):
    """The subjects that have the outcome and every covariate."""

    rows: Ints
    subjects: Subjects
    #: A row for each column of the covariates: its ``covariate``, and the ``level`` and ``reference`` of an indicator.
    terms: pd.DataFrame
    #: The level that is the case or the event.
    positive: str | None


def read_clinical(
    cohort: AnnData,
    outcome: str | None,
    duration: str | None,
    event: str | None,
    covariates: str | Sequence[str],
    positive: object,
) -> Clinical:
    """Read and check the outcome, which is ``outcome`` or both ``duration`` and ``event``."""
    if (duration is None) != (event is None) or (outcome is None) == (duration is None):
        raise ValueError("Pass either `outcome`, or both `duration` and `event` for survival.")
    names = [covariates] if isinstance(covariates, str) else list(dict.fromkeys(covariates))
    if leaked := [name for name in names if name in (outcome, duration, event)]:
        raise ValueError(f"{leaked[0]!r} is part of the outcome, so it cannot be a covariate. Remove it.")

    times, level = None, None
    if duration is not None and event is not None:
        kind, times = SURVIVAL, _numbers(cohort, duration, "duration")
        y, level = _indicator(cohort, event, "event", positive)
        if (times < 0).any() or not (times > 0).any():
            raise ValueError(f"`obs[{duration!r}]` must hold follow-up times, none negative. Set unknown ones to NaN.")
    elif positive is not None or len({*map(str.casefold, read_labels(cohort, str(outcome), "outcome").names)}) <= 2:
        kind, (y, level) = BINARY, _indicator(cohort, str(outcome), "outcome", positive)
    else:
        kind, y = CONTINUOUS, _numbers(cohort, str(outcome), "outcome")

    known = ~np.isnan(y if times is None else y + times)
    terms = _choose_terms(cohort, names, known)
    x = encode_covariates(cohort, terms)
    rows = np.flatnonzero(known & ~np.isnan(x).any(axis=1))
    subjects = Subjects(kind, y, times, x).subset(rows)
    _check_enough(subjects, event or outcome)
    _warn_of_technical_links(cohort.obs.iloc[rows].drop(columns=[*names, outcome], errors="ignore"), subjects)
    return Clinical(rows, subjects, terms, level)


def encode_covariates(cohort: AnnData, terms: pd.DataFrame) -> Floats:
    """Return a column for each term, with NaN where a value is missing or is a level that the terms lack."""
    x = np.empty((cohort.n_obs, len(terms)))
    for name, columns in terms.groupby("covariate", observed=True).indices.items():
        levels, reference = terms["level"].iloc[columns].tolist(), terms["reference"].iloc[columns[0]]
        if not reference:
            x[:, columns[0]] = _numbers(cohort, name, "covariates")
            continue
        codes, found = read_labels(cohort, name, "covariates")
        matched = [find_label(label, [reference, *levels]) for label in found]
        rows = [[np.nan if label is None else label == level for level in levels] for label in [*matched, None]]
        x[:, columns] = np.array(rows)[codes]
    return x


def unknown_levels(cohort: AnnData, terms: pd.DataFrame) -> dict[str, list[str]]:
    """Return the levels of each categorical covariate that the terms lack."""
    unknown = {}
    for name, rows in terms[terms["reference"] != ""].groupby("covariate", observed=True):
        known = [rows["reference"].iloc[0], *rows["level"]]
        if new := [label for label in read_labels(cohort, name, "covariates").names if not find_label(label, known)]:
            unknown[name] = new
    return unknown


def _choose_terms(cohort: AnnData, names: list[str], known: np.ndarray) -> pd.DataFrame:
    """Numbers enter as they are. Anything else gets an indicator for each level but the first."""
    labels = {name: read_labels(cohort, name, "covariates") for name in names}
    used = np.logical_and.reduce([known, *(each.codes >= 0 for each in labels.values())])
    terms = []
    for name, (codes, all_levels) in labels.items():
        levels, column = [all_levels[code] for code in np.unique(codes[used])], cohort.obs[name]
        if len(levels) == 1:
            raise ValueError(f"The covariate {name!r} is {levels[0]!r} in every subject that can be used. Remove it.")
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            terms.append((name, "", ""))
        elif len(levels) > max(used.sum() / 3, 2):
            raise ValueError(
                f"The covariate {name!r} is not numeric, and has {len(levels)} levels among {used.sum()} subjects, "
                f"such as {levels[-3:]}. Make it numeric, or join its levels."
            )
        else:
            terms += [(name, level, levels[0]) for level in levels[1:]]
    return pd.DataFrame(terms, columns=["covariate", "level", "reference"], dtype=object)


def _numbers(cohort: AnnData, key: str, argument: str) -> Floats:
    column = read_column(cohort, key, argument)
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    wrong = (read_labels(cohort, key, argument).codes >= 0) & ~np.isfinite(values)
    if wrong.any() or column.dtype.kind in "mM":
        examples = (column[wrong] if wrong.any() else column).astype(str).unique()[:4].tolist()
        remedy = "Text can be an outcome only with two levels." if argument == "outcome" else "Convert them."
        raise ValueError(f"`obs[{key!r}]`, given as `{argument}`, must hold finite numbers, not {examples}. {remedy}")
    return values


def _indicator(cohort: AnnData, key: str, argument: str, positive: object) -> tuple[Floats, str]:
    """Return 1 for the case or the event, and the name of its level."""
    codes, names = read_labels(cohort, key, argument)
    folded = [name.casefold() for name in names]
    if positive is not None:
        if (level := find_label(positive, names)) is None:
            raise ValueError(f"`positive={positive!r}` is not in `obs[{key!r}]`. {suggest(positive, names)}")
        is_positive = [name == level.casefold() for name in folded]
        if len(others := set(folded) - {level.casefold()}) > 1 and not others <= NO:
            raise ValueError(
                f"`obs[{key!r}]` has more than two values: {names[:6]}. Set those that are unknown to NaN, and join "
                "the rest into two."
            )
    elif not _is_plain(key, set(folded), is_event=argument == "event"):
        raise ValueError(
            f"It is not clear which value of `obs[{key!r}]` is the {'event' if argument == 'event' else 'case'}. "
            f"Pass it as `positive`. {suggest('', names)}"
        )
    else:
        is_positive = [name in YES for name in folded]
        level = next((name for name in names if name.casefold() in YES), "")
    return np.append(np.array(is_positive, dtype=np.float64), np.nan)[codes], level


def _is_plain(key: str, values: set[str], *, is_event: bool) -> bool:
    """Tell whether the values leave no doubt. An outcome of one class is refused later, for that reason."""
    if REVERSED.search(key) and not values & WORDS_OF_DEATH:
        return False
    return values <= YES | NO or (len(values) == 1 and not is_event)


def _warn_of_technical_links(obs: pd.DataFrame, subjects: Subjects) -> None:
    for name in obs.columns.intersection(TECHNICAL):
        if (ranks := obs[name].rank()).nunique() < 2 or ranks.isna().any():
            continue
        if subjects.duration is None:
            z = np.corrcoef(ranks, pd.Series(subjects.y).rank())[0, 1] * np.sqrt(len(obs) - 1)
        else:
            z = log_rank(subjects.duration, subjects.y, (ranks > ranks.mean()).to_numpy())
        if (pval := normal_pvalues(z)) < TECHNICAL_P:
            logger.warning(
                "The outcome goes with `obs[%r]` (p = %.1g). Fewer cells or counts alone change a network, so that may "
                "be what predicts. Add it to `covariates` to see what is left.",
                name,
                pval,
            )


def _check_enough(subjects: Subjects, key: str | None) -> None:
    y = subjects.y
    if len(y) < MIN_SUBJECTS:
        raise ValueError(
            f"Only {len(y)} subjects have the outcome and every covariate, and {MIN_SUBJECTS} are needed. Leave out "
            "covariates that are often missing."
        )
    if subjects.kind == SURVIVAL and y.sum() < MIN_EVENTS:
        raise ValueError(f"`obs[{key!r}]` has {y.sum():.0f} events, and {MIN_EVENTS} are needed. Check `positive`.")
    counts = np.unique(y, return_counts=True)[1]
    if subjects.kind != SURVIVAL and len(y) - counts.max() < MIN_EVENTS:
        raise ValueError(
            f"`obs[{key!r}]` has one class, or nearly: {counts.max()} of the {len(y)} usable subjects have the same "
            f"value. At least {MIN_EVENTS} must differ from it."
        )
