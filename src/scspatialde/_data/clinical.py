"""Read a cohort's outcome and covariates from ``obs``."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.bsnmani.outcomes import BINARY, CONTINUOUS, SURVIVAL, Subjects
from .._core.types import Floats, Ints
from .labels import find_label, label_text, read_column, read_labels
from .options import suggest
from .technical import linked_technical

#: Words that mean the same, each under the one that stands for them.
SYNONYMS = {
    "yes": ("1", "true", "t", "y"),
    "no": ("0", "false", "f", "n"),
    "dead": ("deceased", "died", "death"),
    "alive": ("living",),
}
MEANING = {word: meaning for meaning, words in SYNONYMS.items() for word in words}
#: Meanings that leave no doubt which level is the case or the event. 1 and 2 are used both ways round.
YES = {"yes", "dead", "event", "case", "positive"}
NO = {"no", "alive", "censored", "control", "negative"}
#: In a column of such a name, 1 or "yes" may mean that there was no event, unless the values themselves say.
REVERSED = re.compile("cens|alive|living|surviv(ed|ing|or)|free", re.IGNORECASE)
WORDS_OF_DEATH = {"dead", "event"}
#: In a genotype, such as Aa, letter case is the meaning.
GENOTYPE = re.compile(r"(([a-z])/?\2)+")
#: More distinct numbers than this, among a few words, are measurements and not levels.
MAX_NUMBERED_LEVELS = 10
#: A number, perhaps with a unit. Ranges such as 40-49, and codes with a leading zero, are labels.
MEASUREMENT = re.compile(r"[-+]?(?!0\d)[\d.,]+ ?([%°][CF]?|[^\W\d][^-+]*)?")
MIN_SUBJECTS, MIN_EVENTS = 6, 2


class Clinical(NamedTuple):
    """The subjects that have the outcome and every covariate."""

    rows: Ints
    subjects: Subjects
    #: A row for each column of the covariates: its ``covariate``, and the ``level`` and ``reference`` of an indicator.
    terms: pd.DataFrame
    #: The level that is the case or the event.
    positive: str | None
    #: What the networks are to be adjusted for, a row for each of ``rows``. It often has no columns.
    technical: pd.DataFrame

    def with_technical_covariates(self) -> Clinical:
        """Put the technical columns after the covariates."""
        covariates = np.hstack([self.subjects.covariates, self.technical.to_numpy()])
        return self._replace(subjects=self.subjects._replace(covariates=covariates))


def read_clinical(
    cohort: AnnData,
    outcome: str | None,
    duration: str | None,
    event: str | None,
    covariates: str | Sequence[str],
    positive: object,
    *,
    adjust_technical: bool = False,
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
    elif positive is not None or len({*_meanings(read_labels(cohort, str(outcome), "outcome").names)}) <= 2:
        kind, (y, level) = BINARY, _indicator(cohort, str(outcome), "outcome", positive)
    else:
        kind, y = CONTINUOUS, _numbers(cohort, str(outcome), "outcome")

    known = ~np.isnan(y if times is None else y + times)
    terms = _choose_terms(cohort, names, known)
    x = encode_covariates(cohort, terms)
    rows = np.flatnonzero(known & ~np.isnan(x).any(axis=1))
    subjects = Subjects(kind, y, times, x).subset(rows)
    _check_enough(subjects, event or outcome)
    others = cohort.obs.iloc[rows].drop(columns=[*names, outcome, duration, event], errors="ignore")
    return Clinical(
        rows, subjects, terms, level, linked_technical(others if adjust_technical else others[[]], subjects)
    )


def encode_covariates(cohort: AnnData, terms: pd.DataFrame) -> Floats:
    """Return a column for each term, with NaN where a value is missing or is a level that the terms lack."""
    x = np.empty((cohort.n_obs, len(terms)))
    for name, columns in terms.groupby("covariate", observed=True).indices.items():
        levels, reference = terms["level"].iloc[columns].tolist(), terms["reference"].iloc[columns[0]]
        if not reference:
            x[:, columns[0]] = _numbers(cohort, name, "covariates")
            continue
        codes, found = read_labels(cohort, name, "covariates")
        matched = [_find_level(label, [reference, *levels]) for label in found]
        rows = [[np.nan if label is None else label == level for level in levels] for label in [*matched, None]]
        x[:, columns] = np.array(rows)[codes]
    return x


def unknown_levels(cohort: AnnData, terms: pd.DataFrame) -> dict[str, list[str]]:
    """Return the levels of each categorical covariate that the terms lack."""
    unknown = {}
    for name, rows in terms[terms["reference"] != ""].groupby("covariate", observed=True):
        known = [rows["reference"].iloc[0], *rows["level"]]
        if new := [label for label in read_labels(cohort, name, "covariates").names if not _find_level(label, known)]:
            unknown[name] = new
    return unknown


def _level_key(label: str) -> str:
    return label if GENOTYPE.fullmatch(label.casefold()) else label.casefold()


def _find_level(label: str, levels: Sequence[str]) -> str | None:
    """Return the level that a label spells, if need be in another letter case."""
    return find_label(label, levels) or next((each for each in levels if _level_key(each) == _level_key(label)), None)


def _choose_terms(cohort: AnnData, names: list[str], known: np.ndarray) -> pd.DataFrame:
    """Numbers enter as they are. Anything else gets an indicator for each level but the first."""
    labels = {name: read_labels(cohort, name, "covariates") for name in names}
    used = np.logical_and.reduce([known, *(each.codes >= 0 for each in labels.values())])
    terms = []
    for name, (codes, all_levels) in labels.items():
        spellings, column = pd.Index(all_levels)[np.unique(codes[used])], cohort.obs[name]
        levels = spellings[~spellings.map(_level_key).duplicated()].tolist()
        words = [level for level in levels if not re.fullmatch(r"[-+]?[\d.,]+", level)]
        if len(levels) == 1:
            raise ValueError(f"The covariate {name!r} is {levels[0]!r} in every subject that can be used. Remove it.")
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            terms.append((name, "", ""))
        elif words and len(levels) - len(words) > max(MAX_NUMBERED_LEVELS, len(words)):
            raise ValueError(
                f"The covariate {name!r} holds numbers, but also {words[:5]}, so each number would be a level. Make it "
                "numeric: replace those, or list them in the `na_values` of `pp.add_clinical`."
            )
        elif _are_measurements(column, levels):
            raise ValueError(
                f"The covariate {name!r} holds numbers as text, such as {[levels[0], *levels[-2:]]}, so each would be "
                "a level. Make it numeric, in one unit. If they are labels, begin each with a letter."
            )
        elif len(levels) > max(used.sum() / 3, 2):
            raise ValueError(
                f"The covariate {name!r} is not numeric, and has {len(levels)} levels among {used.sum()} subjects, "
                f"such as {levels[-3:]}. Make it numeric, or join its levels."
            )
        else:
            terms += [(name, level, levels[0]) for level in levels[1:]]
    return pd.DataFrame(terms, columns=["covariate", "level", "reference"], dtype=object)


def _are_measurements(column: pd.Series, levels: list[str]) -> bool:
    """Tell whether text has too many numbers to be levels. Batches numbered from 0 or 1 are levels."""
    if (
        pd.api.types.infer_dtype(column.dropna().astype(object)) in {"integer", "floating"}
        and column.dtype == "category"
    ):
        return False
    numbers = [level for level in levels if MEASUREMENT.fullmatch(level)]
    numbered = all(level.isdecimal() and int(level) <= 1.5 * len(numbers) for level in numbers)
    return len(numbers) > MAX_NUMBERED_LEVELS and not numbered


def _numbers(cohort: AnnData, key: str, argument: str) -> Floats:
    column = read_column(cohort, key, argument)
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    wrong = (read_labels(cohort, key, argument).codes >= 0) & ~np.isfinite(values)
    if wrong.any() or column.dtype.kind in "mM":
        examples = (column[wrong] if wrong.any() else column).astype(str).unique()[:4].tolist()
        remedy = "Text can be an outcome only with two levels." if argument == "outcome" else "Convert them."
        raise ValueError(f"`obs[{key!r}]`, given as `{argument}`, must hold finite numbers, not {examples}. {remedy}")
    return values


def _meanings(names: list[str]) -> list[str]:
    """Return one spelling for each name, such that "Y", "yes" and "1" are alike."""
    return [MEANING.get(name.casefold(), name.casefold()) for name in names]


def _indicator(cohort: AnnData, key: str, argument: str, positive: object) -> tuple[Floats, str]:
    """Return 1 for the case or the event, and the name of its level."""
    codes, names = read_labels(cohort, key, argument)
    meanings = _meanings(names)
    if positive is not None:
        if (level := _find_level(label_text(positive), names)) is None:
            raise ValueError(f"`positive={positive!r}` is not in `obs[{key!r}]`. {suggest(positive, names)}")
        # Two letters, such as F and N, need not mean what they could.
        if len({*map(str.casefold, names)}) <= 2:
            meanings = [name.casefold() for name in names]
        is_positive = [meaning == meanings[names.index(level)] for meaning in meanings]
        if len(others := set(meanings) - {meanings[names.index(level)]}) > 1 and not others <= NO:
            raise ValueError(
                f"`obs[{key!r}]` has more than two values: {names[:6]}. Set those that are unknown to NaN, and join "
                "the rest into two."
            )
    elif not _is_plain(key, names, is_event=argument == "event"):
        raise ValueError(
            f"It is not clear which value of `obs[{key!r}]` is the {'event' if argument == 'event' else 'case'}. "
            f"Pass it as `positive`. {suggest('', names)}"
        )
    else:
        is_positive = [meaning in YES for meaning in meanings]
        level = names[is_positive.index(True)] if any(is_positive) else ""
    return np.append(np.array(is_positive, dtype=np.float64), np.nan)[codes], level


def _is_plain(key: str, names: list[str], *, is_event: bool) -> bool:
    """Tell whether the values leave no doubt. An outcome of one class is refused later, for that reason."""
    values = set(_meanings(names))
    # Under "survival", 1 is by custom a death, but "yes" reads as the opposite.
    says_survived = key.strip().casefold().endswith("survival") and "1" not in names and "yes" in values
    if (says_survived or REVERSED.search(key)) and not values & WORDS_OF_DEATH:
        return False
    return (len(values & YES) <= 1 and values <= YES | NO) or (len(values) == 1 and not is_event)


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
