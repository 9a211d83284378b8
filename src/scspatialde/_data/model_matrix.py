"""A formula's matrix for a table of samples, and the refusal of one whose terms cannot be told apart."""

import numpy as np
import pandas as pd

from .._core.subjects.estimability import TOLERANCE, rank
from .._core.types import Floats
from .formula import Formula, columns_of, hide_quoted

MAX_CROSS_TABLE_LEVELS = 12


class Encoding:
    """Columns are standardised, so that one tolerance suits any unit. The first is the intercept."""

    def __init__(self, formula: Formula, table: pd.DataFrame) -> None:
        from formulaic import SimpleFormula
        from formulaic.errors import FormulaicError
        from formulaic.parser.types import Factor, Term

        def python(text: str) -> Factor:
            text, names = hide_quoted(text)
            self._aliases |= names
            return Factor(text, eval_method="python")

        self._aliases: dict[str, str] = {}
        terms = [
            Term([Factor(each.text, eval_method="lookup") if each.is_column else python(each.text) for each in term])
            for term in formula.terms
        ]
        model = SimpleFormula([Term([Factor("1", eval_method="literal")]), *terms], _ordering="none")
        try:
            with np.errstate(all="ignore"):
                found = model.get_model_matrix(self._aliased(table), context={}, na_action="ignore", output="numpy")
        except FormulaicError as error:
            raise ValueError(
                f"Check the function's arguments in `design`, and rename any column that is called like it. {error}"
            ) from error
        self._spec, raw = found.model_spec, np.asarray(found, dtype=np.float64)
        #: For each term, its columns of the matrix.
        self.columns = [list(self._spec.term_indices[term]) for term in terms]
        for term, columns in zip(formula.terms, self.columns, strict=True):
            if not np.isfinite(raw[:, columns]).all():
                text = ":".join(each.text for each in term)
                raise ValueError(f"{text!r} in `design` is not finite for some samples, as a log is not at 0.")
        self._centre, self._scale = raw.mean(axis=0), np.where(np.ptp(raw, axis=0) > 0, raw.std(axis=0), 1)
        self._centre[0] = 0
        self.matrix = (raw - self._centre) / self._scale

    def encode(self, table: pd.DataFrame) -> Floats:
        """Return the matrix for other values of the same columns."""
        raw = np.asarray(self._spec.get_model_matrix(self._aliased(table), context={}), dtype=np.float64)
        return (raw - self._centre) / self._scale

    def _aliased(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**{alias: table[name] for alias, name in self._aliases.items()})


def check_confounding(formula: Formula, table: pd.DataFrame, may_lack: set[str | None]) -> None:
    """Refuse a term that follows from the earlier ones. The one of ``may_lack`` may have empty combinations."""
    table = table.apply(lambda column: column.cat.remove_unused_categories() if column.dtype == "category" else column)
    formula = formula.without([name for name in formula.columns if table[name].nunique() < 2])
    if len(formula.terms) < 2:
        return
    encoding, taken = Encoding(formula, table), [0]
    for term, columns in zip(formula.terms, encoding.columns, strict=True):
        if set(columns_of(term)) == may_lack:
            continue
        taken += columns
        if (found := rank(matrix := encoding.matrix[:, taken])) < len(taken):
            tied = np.array(taken)[np.abs(np.linalg.svd(matrix)[2][found:]).max(axis=0) > 100 * TOLERANCE]
            terms = [
                each for each, own in zip(formula.terms, encoding.columns, strict=True) if np.isin(own, tied).any()
            ]
            raise ValueError(_describe(table[formula._replace(terms=terms).columns]))


def _describe(table: pd.DataFrame) -> str:
    message = (
        f"The design is confounded: the effects of {' and '.join(map(repr, table))} cannot be told apart, as one "
        "follows from the others or a combination has no sample. Leave one of them out of the design, or join "
        "their labels into one condition."
    )
    if table.shape[1] == 2 and table.nunique().max() <= MAX_CROSS_TABLE_LEVELS:
        return f"{message} The numbers of samples are:\n{pd.crosstab(table.iloc[:, 0], table.iloc[:, 1])}"
    return message
