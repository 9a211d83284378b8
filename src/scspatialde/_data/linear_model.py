"""The linear model of the samples: its matrix, its refusals, and the design by which a split answers questions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._core.subjects.regression import Design
from .._core.types import Floats, Ints
from .formula import Formula, columns_of
from .questions import Question, averaged, grid_of, is_categorical

TOLERANCE = 1e-8


class Plan(NamedTuple):
    """How one set of samples answers the questions."""

    design: Design
    #: For each question: its contrasts in the design. There are none if these samples cannot answer it.
    contrasts: list[Ints]


class LinearModel:
    """``table`` has the variables of all samples, and ``subject`` a code for each."""

    def __init__(
        self, formula: Formula, table: pd.DataFrame, subject: Ints, questions: Sequence[Question], time: str | None
    ) -> None:
        from formulaic import SimpleFormula
        from formulaic.parser.types import Factor, Term

        self.formula, self.table, self.subject, self.questions, self.time = formula, table, subject, questions, time
        self.focus = formula.partners(list(dict.fromkeys(name for question in questions for name in question.tested)))
        terms = [
            Term([Factor(f.text, eval_method="lookup" if f.is_column else "python") for f in term])
            for term in formula.terms
        ]
        model = SimpleFormula([Term([Factor("1", eval_method="literal")]), *terms], _ordering="none")
        with np.errstate(all="ignore"):
            matrix = model.get_model_matrix(table, context={}, na_action="ignore", output="numpy")
        spec, matrix = matrix.model_spec, np.asarray(matrix, dtype=np.float64)
        self.columns = [list(spec.term_indices[term]) for term in terms]
        for term, columns in zip(formula.terms, self.columns, strict=True):
            if not np.isfinite(matrix[:, columns]).all():
                raise ValueError(
                    f"{':'.join(f.text for f in term)!r} in `design` is not finite for some samples, as at log(0)."
                )
        # Standardised, so that one tolerance suits any unit. Contrasts do not involve the intercept.
        scale = np.where(np.ptp(matrix, axis=0) > 0, matrix.std(axis=0), np.inf)
        self.matrix = (matrix - matrix.mean(axis=0)) / scale
        self.matrix[:, 0] = 1

        grids = [
            grid_of({name: averaged(table[name]) for name in formula.partners(each.tested)} | each.axes)
            for each in questions
        ]
        points = pd.DataFrame([table.iloc[0].to_dict() | point for grid, _ in grids for point in grid]).astype(
            table.dtypes
        )
        means = np.asarray(spec.get_model_matrix(points, context={}), dtype=np.float64) / scale
        parts = np.split(means, np.cumsum([len(grid) for grid, _ in grids])[:-1])
        self.rows = [weights @ part for (_, weights), part in zip(grids, parts, strict=True)]

    def check(self, condition: str) -> None:
        """Refuse a design in which a term cannot be told from the earlier ones, or that leaves no replicates."""
        taken = [0]
        for number, (term, columns) in enumerate(zip(self.formula.terms, self.columns, strict=True)):
            names = columns_of(term)
            # Levels that no sample has, and conditions that miss a time, cost only their own contrasts.
            columns = [column for column in columns if len(names) > 1 or self.matrix[:, column].any()]
            if set(names) == {condition, self.time} or any(self.table[name].nunique() < 2 for name in names):
                continue
            gain = _rank(self.matrix[:, taken + columns]) - _rank(self.matrix[:, taken])
            if gain < (
                len(columns)
                if len(names) > 1 or not is_categorical(self.table[names[0]])
                else self.table[names[0]].nunique() - 1
            ):
                raise ValueError(self._confounding(number, taken + columns))
            taken += columns
        if not any(map(len, self.plan(np.arange(len(self.table))).contrasts)):
            raise ValueError(
                f"The design cannot answer this: {len(np.unique(self.subject))} subjects leave no replicates beside "
                f"{self.formula.columns}, or a combination of levels has no sample. Leave out a covariate or a level."
            )

    def plan(self, samples: Ints) -> Plan:
        """Return the design of some of the samples, without the columns that they cannot tell apart."""
        table, subject = self.table.iloc[samples], np.unique(self.subject[samples], return_inverse=True)[1]
        factors = [name for name in self.focus if is_categorical(table[name])]
        group = table.groupby(factors, observed=True).ngroup().to_numpy() if factors else np.zeros_like(subject)
        design, kept = estimable(self.matrix[samples], self.rows, subject, group)
        return Plan(design._replace(slopes=self._slopes(table, subject)), kept)

    def _slopes(self, table: pd.DataFrame, subject: Ints) -> Floats | None:
        """Return the variables that change within subjects, if these have enough samples to differ in their slopes."""
        slopes = np.empty((len(table), 0))
        for name in self.focus:
            if (column := table[name]).groupby(subject).nunique().max() < 2:
                continue
            if is_categorical(column):
                column = column.cat.remove_unused_categories()
                numbers = pd.to_numeric(column.astype(object), errors="coerce")
                ordered = name == self.time or len(column.cat.categories) == 2
                column = (
                    pd.get_dummies(column) if not ordered else column.cat.codes if numbers.isna().any() else numbers
                )
            slopes = np.column_stack([slopes, column.to_numpy(np.float64)])
        slopes -= slopes.mean(axis=0)
        if slopes.shape[1] == 0 or np.bincount(subject).max() <= 1 + _rank(slopes):
            return None
        return slopes / slopes.std(axis=0)

    def _confounding(self, number: int, columns: list[int]) -> str:
        _, values, axes = np.linalg.svd(self.matrix[:, columns])
        tied = np.array(columns)[np.abs(axes[(values > TOLERANCE * values[0]).sum() :]).max(axis=0) > 1e-6]
        terms = zip(self.formula.terms[: number + 1], self.columns, strict=False)
        involved = [term for term, own in terms if np.isin(own, tied).any()]
        names = list(
            dict.fromkeys(name for term in [*involved, self.formula.terms[number]] for name in columns_of(term))
        )
        message = (
            f"The design is confounded: the effects of {' and '.join(map(repr, names))} cannot be told apart, since "
            "one follows from the others or a combination has no sample. Leave one of them out of the design."
        )
        if len(names) == 2 and self.table[names].nunique().max() <= 12:
            return f"{message} Samples:\n{pd.crosstab(*(self.table[name] for name in names))}"
        return message


def estimable(matrix: Floats, rows: Sequence[Floats], subject: Ints, group: Ints) -> Plan:
    """Reduce the matrix to full rank, and each question's rows to what it can estimate with replicates to spare."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    rank = int((values > TOLERANCE * values[0]).sum())
    design = Design(left[:, :rank], np.empty((0, rank)), subject, group)
    # With one subject in each group there never were replicates, and the genes stand in for them.
    plain = design._replace(matrix=design.member)
    spent = design.residual_df == 0 < plain.residual_df
    spent_between = design.between_df == 0 < plain.between_df

    contrasts, kept = [design.contrasts], []
    for asked in rows:
        scale = np.abs(asked).max()
        unseen = asked - asked @ right[:rank].T @ right[:rank]
        directions, lengths, _ = np.linalg.svd(unseen, full_matrices=False)
        directions = directions[:, lengths > 1e-6 * scale]
        seen = asked - directions @ (directions.T @ asked)
        found = seen[np.abs(seen).max(axis=1) > 1e-6 * scale] @ right[:rank].T / values[:rank]
        weights = found @ design.matrix.T
        between = np.abs(weights @ np.equal.outer(subject, np.unique(subject))).max(axis=1) > 1e-6 * np.abs(
            weights
        ).max(axis=1)
        found = found[~(spent | (spent_between & between))]
        kept.append(sum(map(len, contrasts)) + np.arange(len(found)))
        contrasts.append(found)
    return Plan(design._replace(contrasts=np.vstack(contrasts)), kept)


def _rank(matrix: Floats) -> int:
    return int(np.linalg.matrix_rank(matrix, rtol=TOLERANCE))
