"""What to test, stated as weights on the values of the design's columns. No coding of a formula then matters."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core.types import Bools, Floats
from .formula import Formula
from .labels import find_label, label_numbers, label_text
from .options import suggest

#: A curved effect of a number is tested at this many points of its range.
CURVE_POINTS = 5


class Axis(NamedTuple):
    """Values of one column, and rows of weights on them."""

    points: list[Any]
    weights: Floats


class Question(NamedTuple):
    """A contrast or, if it has several rows, the hypothesis that they are all 0.

    Its rows are the products of its axes' rows. Columns that have no axis are averaged over.
    """

    name: str
    axes: dict[str, Axis]
    #: The columns whose effect is asked for; the other axes only say where.
    tested: tuple[str, ...]
    #: The labels of the two sides, if it is a plain difference.
    reference: str = ""
    compared: str = ""

    @property
    def joint(self) -> bool:
        """Whether it has several rows, and so no single effect."""
        return any(len(axis.weights) > 1 for axis in self.axes.values())

    @property
    def is_slope(self) -> bool:
        """Whether its effect is for a unit of a number, rather than a difference or a difference of differences."""
        return not all(np.isclose(np.abs(self.axes[name].weights).sum(), 2) for name in self.tested)

    def sides(self, table: pd.DataFrame) -> tuple[Bools, Bools] | None:
        """Tell the samples of the reference and those that are compared with it, if it is a plain difference."""
        if not self.compared:
            return None
        below, above = np.ones((2, len(table)), dtype=bool)
        for name, (points, (weights,)) in self.axes.items():
            if is_categorical(table[name]):
                weight = table[name].astype(object).map(dict(zip(points, weights, strict=True))).to_numpy(np.float64)
                below &= weight < 0 if name in self.tested else weight > 0
                above &= weight > 0
        return below, above


def is_categorical(column: pd.Series) -> bool:
    """Tell categories from numbers, in a table of samples."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def default_questions(table: pd.DataFrame, formula: Formula, condition: str, time: str | None) -> list[Question]:
    """Compare each condition with the reference; with times, do so at each, and ask what changes with time."""
    levels = list(table[condition].cat.categories) if is_categorical(table[condition]) else [None]
    effects = ask(table, formula, [condition], reference=levels[0])
    if time is None:
        return effects
    over_time, each = _whole(table, formula, time), _each(table, condition)
    if time not in formula.partners([condition]):
        return [*effects, *ask(table, formula, [time])]

    questions, times = [], label_numbers(over_time.points)
    for effect in effects:
        # A curve's value at one time rests on its shape: a line would show a late effect at the baseline too.
        at_each = [_at(effect, table, {time: point}) for point in over_time.points]
        questions += at_each if is_categorical(table[time]) else [effect]
        both = (condition, time)
        link = "by" if is_categorical(table[time]) or len(times) > 2 else "per"
        questions.append(Question(f"{effect.name} {link} {time}", effect.axes | {time: over_time}, both))
        if len(times) > 2 and np.isfinite(times).all():
            slope = Axis(over_time.points, np.linalg.pinv((times - times.mean())[:, None]))
            questions.append(Question(f"{effect.name} per {time}", effect.axes | {time: slope}, both))
    return [*questions, Question(f"any change with {time}", {condition: each, time: over_time}, (time,))]


def ask(
    table: pd.DataFrame,
    formula: Formula,
    term: Sequence[str],
    *,
    compared: object = None,
    reference: object = None,
    at: Mapping[str, object] | None = None,
) -> list[Question]:
    """Ask for the effect of the term's first column, or for how it depends on the term's other columns."""
    for name in [*term, *(at or {})]:
        if name not in formula.columns:
            raise KeyError(f"{name!r} is not in the design of the samples. {suggest(name, formula.columns)}")
    if overlap := set(term) & set(at or {}):
        raise ValueError(f"{overlap.pop()!r} is in the term, so `at` cannot fix it.")
    if len(term) > 1 and not any(set(term) <= {c for f in each for c in f.columns} for each in formula.terms):
        raise ValueError(f"The design does not cross {list(term)}. Pass a `design` that does, with '*'.")
    if apart := [name for name in at or {} if name not in formula.partners(term)]:
        raise ValueError(
            f"The design gives {term[0]!r} the same effect at every {apart[0]!r}. Pass a `design` that crosses them, "
            "with '*'."
        )
    questions = _effects(table, formula, term[0], compared, reference)
    for name in term[1:]:
        (other,) = _effects(table, formula, name, None, None)
        label = f"({other.name})" if other.compared else name
        questions = [Question(f"{q.name} by {label}", q.axes | other.axes, (*q.tested, name)) for q in questions]
    return [_at(question, table, at) for question in questions] if at else questions


def _effects(table: pd.DataFrame, formula: Formula, name: str, compared: object, reference: object) -> list[Question]:
    if table[name].nunique() < 2 and not is_categorical(table[name]):
        raise ValueError(f"{name!r} is the same in all samples, so it has no effect to test.")
    whole = _whole(table, formula, name)
    if reference is None and compared is None and not (is_categorical(table[name]) and len(whole.points) == 2):
        return [
            Question(f"per {name}" if len(whole.weights) == 1 else f"any change with {name}", {name: whole}, (name,))
        ]
    if not is_categorical(table[name]) and (reference is None or compared is None):
        raise ValueError(f"{name!r} is a number. Give both `compared` and `reference`, or neither for its slope.")
    below = whole.points[:1] if reference is None else _values(table[name], reference, "reference")
    aboves = [[point] for point in whole.points if point not in below]
    if compared is not None:
        aboves = [_values(table[name], compared, "compared")]
    if not aboves or set(below) & set(aboves[0]):
        raise ValueError(f"`compared` and `reference` must be different levels of {name!r}.")
    questions = []
    for above in aboves:
        weights = np.repeat([-1 / len(below), 1 / len(above)], [len(below), len(above)])
        labels = _text(below), _text(above)
        questions.append(
            Question(f"{labels[1]} vs {labels[0]}", {name: Axis(below + above, weights[None])}, (name,), *labels)
        )
    return questions


def _whole(table: pd.DataFrame, formula: Formula, name: str) -> Axis:
    """Return the rows that are 0 if the column has no effect: a difference, a slope, or deviations from the mean."""
    if is_categorical(table[name]):
        points, span = list(table[name].cat.categories), 1.0
    else:
        texts = {factor.text for term in formula.terms for factor in term if name in factor.columns}
        curved = len(texts) > 1 or any(f"{spline}(" in text for text in texts for spline in ("poly", "bs", "cr"))
        values = np.unique(table[name])
        points = np.unique(
            np.quantile(values, np.linspace(0, 1, CURVE_POINTS if curved else 2), method="nearest")
        ).tolist()
        span = float(np.ptp(values))
    if len(points) == 2:
        return Axis(points, np.array([[-1, 1]]) / span)
    return Axis(points, np.eye(len(points)) - 1 / len(points))


def _each(table: pd.DataFrame, name: str) -> Axis:
    column = table[name]
    points = list(column.cat.categories) if is_categorical(column) else [column.min(), column.max()]
    return Axis(points, np.eye(len(points)))


def averaged(column: pd.Series) -> Axis:
    """Return equal weights on the levels, or the mean of a number. Two values count as levels."""
    if not is_categorical(column) and column.nunique() == 2:
        column = column.drop_duplicates()
    points = list(column.cat.remove_unused_categories().cat.categories) if is_categorical(column) else [column.mean()]
    return Axis(points, np.full((1, len(points)), 1 / len(points)))


def grid_of(axes: Mapping[str, Axis]) -> tuple[list[dict[str, Any]], Floats]:
    """Return all combinations of the axes' points, and the rows of weights on them."""
    weights = np.ones((1, 1))
    for axis in axes.values():
        weights = np.kron(weights, axis.weights).astype(np.float64)
    return [dict(zip(axes, each, strict=True)) for each in product(*(axis.points for axis in axes.values()))], weights


def _at(question: Question, table: pd.DataFrame, at: Mapping[str, object]) -> Question:
    places = {name: _values(table[name], value, f"at[{name!r}]") for name, value in at.items()}
    axes = {name: Axis(points, np.full((1, len(points)), 1 / len(points))) for name, points in places.items()}
    where = ", ".join(f"{name}={_text(points)}" for name, points in places.items())
    return question._replace(name=f"{question.name} at {where}", axes=question.axes | axes)


def _values(column: pd.Series, given: object, argument: str) -> list[Any]:
    """Return one value of the column, or several, as the table holds them."""
    values: list[Any] = []
    found: str | float | None
    for value in given if isinstance(given, list | tuple | np.ndarray | pd.Index) else [given]:
        if is_categorical(column):
            found, known = find_label(value, column.cat.categories), suggest(value, column.cat.categories)
        else:
            number, known = (
                pd.to_numeric(str(value), errors="coerce"),
                f"It runs from {column.min():g} to {column.max():g}.",
            )
            found = float(number) if column.min() <= number <= column.max() else None
        if found is None:
            raise ValueError(f"`{argument}` is {value!r}, which {column.name!r} does not have. {known}")
        values.append(found)
    if not values:
        raise ValueError(f"`{argument}` is empty. Give a level of {column.name!r}.")
    return list(dict.fromkeys(values))


def _text(points: Sequence[object]) -> str:
    return " & ".join(map(label_text, points))
