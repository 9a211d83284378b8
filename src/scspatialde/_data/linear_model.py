"""The linear model of a study's samples, and the design by which any set of them answers its questions."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from .._core.subjects.estimability import Plan, estimable
from .._core.types import Floats, Ints
from .formula import Formula
from .labels import label_numbers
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

    def structure(self, table: pd.DataFrame, samples: Ints) -> tuple[Ints, Ints, tuple[Floats, ...]]:
        """Return the subjects, groups and responses of some samples, given a table of all."""
        table, subject = table.iloc[samples], np.unique(self.subject[samples], return_inverse=True)[1]
        group = _combine([0 * subject, *(table[name].cat.codes for name in self.focus if is_categorical(table[name]))])
        return subject, group, tuple(self._responses(table, subject)) if np.bincount(subject).max() > 2 else ()

    def _responses(self, table: pd.DataFrame, subject: Ints) -> Iterator[Floats]:
        """Yield what the samples of one subject may share. What only a single sample has is its own variance."""
        n_values = {name: table[name].groupby(subject).nunique().max() for name in self.focus}
        changing = {name: pd.factorize(table[name])[0] for name in self.focus if n_values[name] > 1}
        for size in range(1, len(changing) + 1):
            for codes in combinations(changing.values(), size):
                if _combine([subject, cell := _combine(codes)]).max() + 1 < len(subject):
                    yield np.eye(cell.max() + 1)[cell]
        for name in changing:
            if n_values[name] > 2 and (name == self.time or not is_categorical(table[name])):
                numbers = label_numbers(table[name])
                if not np.isfinite(numbers).all():
                    numbers = table[name].cat.codes.to_numpy(np.float64)
                yield ((numbers - numbers.mean()) / numbers.std())[:, None]

    def _grid(self, question: Question) -> tuple[list[dict[str, object]], Floats]:
        crossed = {name: averaged(self.table[name]) for name in self.formula.partners(question.tested)}
        return grid_of(crossed | question.axes)


def _combine(codes: Sequence[Ints]) -> Ints:
    """Return one code for each combination of the codes."""
    return np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()
