"""Turn ``design``, ``covariates`` and ``time_key`` into the terms of a linear model.

formulaic evaluates formulas as Python, and stored ones are evaluated again. So only arithmetic on columns and a few
functions get through.
"""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from .options import suggest

FUNCTIONS = ("I", "log", "log2", "log10", "exp", "center", "scale", "poly", "bs", "cr", "np.sqrt", "np.log1p")
ARITHMETIC = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Constant, ast.keyword, ast.Load)
QUOTED = re.compile("`([^`]*)`")
RANDOM_TERM = re.compile(r"\(([^()|`]*)\|\|?\s*`?([^()|`]*?)`?\s*\)")


class Factor(NamedTuple):
    """A column, or an expression of columns."""

    text: str
    columns: tuple[str, ...]
    is_column: bool


class Formula(NamedTuple):
    """A model with an intercept."""

    terms: list[tuple[Factor, ...]]
    #: Columns that were wrapped in ``C()``.
    categorical: set[str]

    @property
    def columns(self) -> list[str]:
        """All that the terms use, in order."""
        return list(dict.fromkeys(column for term in self.terms for column in columns_of(term)))

    @property
    def computed(self) -> set[str]:
        """The columns that are used in expressions, and so must be numbers."""
        return {column for term in self.terms for factor in term if not factor.is_column for column in factor.columns}

    def partners(self, columns: Sequence[str]) -> list[str]:
        """Return the given columns and all that share a term with one of them."""
        shared = (columns_of(term) for term in self.terms if set(columns_of(term)) & set(columns))
        return list(dict.fromkeys([*columns, *(column for each in shared for column in each)]))

    def is_additive(self, column: str) -> bool:
        """Whether the column enters only as itself, on its own."""
        return self.partners([column]) == [column] and column not in self.computed

    def without(self, columns: Sequence[str]) -> Formula:
        """Drop the terms that use any of the columns."""
        return self._replace(terms=[term for term in self.terms if not set(columns_of(term)) & set(columns)])


def columns_of(term: tuple[Factor, ...]) -> list[str]:
    """Return the columns that a term uses."""
    return list(dict.fromkeys(column for factor in term for column in factor.columns))


def build_formula(
    condition_key: str, subject_key: str, design: str | None, covariates: Sequence[str], time_key: str | None
) -> Formula:
    """Join all that the user said. Subjects are left out, as they are always a random effect."""
    if time_key is not None and time_key in (condition_key, subject_key):
        raise ValueError(f"`time_key={time_key!r}` is also the condition or the subject. Leave `time_key` out.")
    condition = _column(condition_key)
    formula = Formula([(condition,)], set()) if design is None else _parse(design, subject_key)
    if condition_key not in formula.columns:
        raise ValueError(f"`design={design!r}` lacks the condition, {condition_key!r}. Add it as a term.")
    terms = formula.terms + [(_column(name),) for name in covariates]
    if time_key is not None and time_key not in formula.columns:
        terms += [(_column(time_key),), (condition, _column(time_key))]
    formula = formula._replace(terms=sorted({frozenset(term): term for term in terms}.values(), key=len))
    if subject_key == condition_key:
        return formula
    if not formula.is_additive(subject_key):
        raise ValueError(
            f"`design` may not cross the subject, {subject_key!r}, with anything. Leave it out: `subject_key` already "
            "gives each subject its own level and, in a series, its own slope."
        )
    return formula.without([subject_key])


def read_names(names: str | Sequence[str] | None, argument: str) -> list[str]:
    """Return one name or several as a list."""
    listed = [] if names is None else [names] if isinstance(names, str) else list(names)
    if wrong := [name for name in listed if not isinstance(name, str)]:
        raise TypeError(f"`{argument}` must name columns of `adata.obs`, not hold {type(wrong[0]).__name__}.")
    return list(dict.fromkeys(map(str, listed)))


def hide_quoted(text: str) -> tuple[str, dict[str, str]]:
    """Replace the names in backticks by plain ones, and return what these stand for.

    Within a call, formulaic would write `a b` as a_b, which may be another column.
    """
    names: dict[str, str] = {}

    def hide(found: re.Match[str]) -> str:
        names[alias := f"_quoted_{found[1].encode().hex()}"] = found[1]
        return alias

    return QUOTED.sub(hide, text), names


def _column(name: str) -> Factor:
    return Factor(name, (name,), True)


def _parse(design: str, subject_key: str) -> Formula:
    from formulaic import Formula as parse
    from formulaic import SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    if not isinstance(design, str):
        raise TypeError("`design` must be a formula as text, such as '~ batch + treatment'.")
    for found in RANDOM_TERM.finditer(design):
        if found[2] != subject_key or found[1].strip() != "1":
            raise ValueError(
                f"`design` cannot have the random effect {found[0]}. The only one is the subject's, which "
                f"`subject_key={subject_key!r}` gives. Name the replicate there, and any other column as a plain term."
            )
    usage = "Write it as in '~ batch + genotype * treatment', with backticks around a name that has spaces or signs."
    hidden, names = hide_quoted(RANDOM_TERM.sub("1", design))
    try:
        parsed = parse(hidden)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"Could not read `design={design!r}`. {usage}") from error
    if not isinstance(parsed, SimpleFormula):
        raise ValueError(f"`design={design!r}` may have nothing before the '~', and no '|'. {usage}")
    for before, token in pairwise(each.token for each in tokenize(design)):
        # A formula's power crosses the terms in its brackets, so a single term comes back unchanged.
        if token in ("**", "^") and before != ")":
            raise ValueError(f"In a formula, {token!r} does not raise {before!r} to a power. Write `I(x**2)` for that.")

    formula = Formula([], set())
    for term in parsed:
        factors = [
            _column(names.get(factor.expr, factor.expr))
            if factor.eval_method.value == "lookup"
            else _expression(factor.expr, names, formula.categorical)
            for factor in term.factors
            if factor.eval_method.value != "literal"
        ]
        if factors:
            formula.terms.append(tuple(factors))
    return formula


def _expression(text: str, quoted: dict[str, str], categorical: set[str]) -> Factor:
    """Check an expression, and find its columns. ``C(column)`` becomes the column, and is added to ``categorical``."""
    tree = ast.parse(text, mode="eval")
    text = re.sub(r"\w+", lambda word: f"`{quoted[word[0]]}`" if word[0] in quoted else word[0], text)
    match tree.body:
        # The coding of the levels does not matter, since contrasts are those of fitted means.
        case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]):
            categorical.add(quoted.get(name, name))
            return _column(quoted.get(name, name))

    def columns_in(node: ast.AST) -> list[str]:
        children: list[ast.AST] = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            return [quoted.get(node.id, node.id)]
        if isinstance(node, ast.Call):
            function = ast.unparse(children.pop(0))
            if function not in FUNCTIONS and function.removeprefix("np.") not in ("log", "log2", "log10", "exp"):
                raise ValueError(f"`design` cannot call {function!r}. {suggest(function, FUNCTIONS)}")
        elif not isinstance(node, ARITHMETIC):
            raise ValueError(
                f"`design` cannot hold {text!r}. Put its values in a column of `adata.obs`, and name that."
            )
        return [column for child in children for column in columns_in(child)]

    columns = tuple(dict.fromkeys(columns_in(tree)))
    # Unlike the other splines, formulaic's natural one spans the intercept unless it is centred.
    if text.startswith("cr(") and isinstance(tree.body, ast.Call) and "constraints=" not in text:
        text = f"{text[:-1]}, constraints='center')"
    return Factor(text, columns, False)
