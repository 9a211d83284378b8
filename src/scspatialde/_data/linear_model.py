"""The linear model of a study's samples, and the design by which any set of them answers its questions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core.subjects.estimability import Plan, estimable, rank
from .._core.types import Floats, Ints
from .formula import Formula
from .model_matrix import Encoding, check_confounding
from .questions import Question, averaged, grid_of, is_categorical


class LinearModel:
    """``table`` has the variables of all samples, and ``subject`` a code for each."""

    def __init__(
        self, formula: Formula, table: pd.DataFrame, subject: Ints, questions: Sequence[Question], time: str | None
    ) -> None:
        self.formula, self.table, self.subject, self.questions, self.time = formula, table, subject, questions, time
        #: The columns that are tested, and those that they are crossed with.
        self.focus = formula.partners(list(dict.fromkeys(name for question in questions for name in question.tested)))
        self.encoding = Encoding(formula, table)

        grids, weights = zip(*map(self._grid, questions), strict=True)
        # Other columns cancel, whatever their values.
        first = table.iloc[:1].to_dict("records")[0]
        means = self.encoding.encode(
            pd.DataFrame([first | each for grid in grids for each in grid]).astype(table.dtypes)
        )
        parts = np.split(means, np.cumsum([len(grid) for grid in grids])[:-1])
        #: For each question: its rows of weights on the coefficients.
        self.rows = [own @ part for own, part in zip(weights, parts, strict=True)]

    def check(self, condition: str) -> None:
        """Refuse a design that is confounded, or that can answer no question."""
        # A condition that misses a time loses only its contrast there.
        check_confounding(self.formula, self.table, may_lack={condition, self.time})
        if not any(map(len, self.plan(np.arange(len(self.table))).contrasts)):
            raise ValueError(
                f"Nothing can be tested: {len(np.unique(self.subject))} subjects leave no replicates beside "
                f"{self.formula.columns}, or a level that is compared has no sample. Leave out a covariate, or choose "
                "other levels."
            )

    def plan(self, samples: Ints) -> Plan:
        """Return the design of some of the samples."""
        return estimable(self.encoding.matrix[samples], self.rows, *self.structure(self.table, samples))

    def structure(self, table: pd.DataFrame, samples: Ints) -> tuple[Ints, Ints, Floats | None]:
        """Return the subjects, groups and slopes of some samples, given a table of all."""
        table, subject = table.iloc[samples], np.unique(self.subject[samples], return_inverse=True)[1]
        codes = [0 * subject, *(table[name].cat.codes for name in self.focus if is_categorical(table[name]))]
        group = np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()
        n_visits = np.bincount(subject).max()
        if n_visits < 3:
            return subject, group, None
        changing = [table[name] for name in self.focus if table[name].groupby(subject).nunique().max() > 1]
        slopes = np.column_stack([np.empty((len(table), 0)), *map(self._as_numbers, changing)])
        slopes -= slopes.mean(axis=0)
        # With no more visits than coefficients, a subject's own slopes are part of its samples' variance.
        if not changing or n_visits <= 1 + rank(slopes := slopes / slopes.std(axis=0)):
            return subject, group, None
        return subject, group, slopes

    def _grid(self, question: Question) -> tuple[list[dict[str, object]], Floats]:
        crossed = {name: averaged(self.table[name]) for name in self.formula.partners(question.tested)}
        return grid_of(crossed | question.axes)

    def _as_numbers(self, column: pd.Series) -> Floats:
        """Return a number as it is, a time as its value or rank, and other categories as indicators."""
        if is_categorical(column):
            column = column.cat.remove_unused_categories()
            if column.name != self.time and len(column.cat.categories) > 2:
                return pd.get_dummies(column).to_numpy(np.float64)
            numbers = pd.to_numeric(column.astype(object), errors="coerce")
            column = numbers if np.isfinite(numbers).all() else column.cat.codes
        return column.to_numpy(np.float64)
