"""Read labels and masks from ``obs`` and ``var``."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from .._core.types import Bools, Floats, Ints
from .options import suggest

#: Blanks, and what `astype(str)` makes of missing values. "None" can be a real level.
MISSING_TEXT = ("", "nan", "<NA>")


class Labels(NamedTuple):
    """A column as categories, whatever its type."""

    #: One a cell; -1 where the label is missing.
    codes: Ints
    #: As text, without the unused ones.
    names: list[str]


def read_column(adata: AnnData, key: str, argument: str) -> pd.Series:
    """Return a column of ``obs``, or say which there are."""
    if not isinstance(key, str):
        raise TypeError(f"`{argument}` must name a column of `adata.obs`, not be {type(key).__name__}.")
    if key not in adata.obs:
        raise KeyError(f"`{argument}={key!r}` is not a column of `adata.obs`. {suggest(key, adata.obs)}")
    return adata.obs[key]


def read_labels(adata: AnnData, key: str, argument: str, mask: Bools | None = None) -> Labels:
    """Return a column of ``obs`` as codes and names. Cells outside ``mask`` count as missing."""
    column = pd.Categorical(read_column(adata, key, argument))
    codes = column.codes if mask is None else np.where(mask, column.codes, -1)
    used = np.flatnonzero(np.bincount(codes[codes >= 0]))
    text = pd.Series([label_text(category) for category in column.categories[used]], dtype=object)
    code_of_category = np.full(len(column.categories) + 1, -1)  # The last is for missing values.
    code_of_category[used], names = pd.factorize(text.where(~text.isin(MISSING_TEXT)))
    if len(names) == 0:
        raise ValueError(f"`obs[{key!r}]`, given as `{argument}`, has no labels: every value is missing.")
    return Labels(code_of_category[codes], list(names))


def label_text(label: object) -> str:
    """Write a label as text, without stray spaces or the digits that only its storage as a float adds."""
    if isinstance(label, float | np.floating):
        # Large numbers keep three decimals, so that ids such as 20240131.1 and 20240131.2 stay apart.
        digits = max(7, len(f"{abs(label):.0f}") + 3)
        return str(int(label)) if float(label).is_integer() else f"{label:.{digits}g}"
    return str(label).strip()


def find_label(label: object, names: Sequence[str]) -> str | None:
    """Return the name that a label stands for, as 0, 0.0 and "0.0" do for "0"."""
    spellings = label_text(label), label_text(pd.to_numeric(str(label), errors="coerce"))
    return next((text for text in spellings if text in names), None)


def label_numbers(labels: Iterable[object]) -> Floats:
    """Return the labels as numbers, with NaN for those that are none."""
    return pd.to_numeric(pd.Series(list(labels), dtype=object), errors="coerce").to_numpy(np.float64)


def read_mask(frame: pd.DataFrame, mask: str | ArrayLike | None, argument: str) -> Bools:
    """Return a boolean mask over the rows of ``obs`` or ``var``, given as a column's name or as values."""
    if mask is None:
        return np.ones(len(frame), dtype=bool)
    if isinstance(mask, str):
        if mask not in frame:
            raise KeyError(f"`{argument}={mask!r}` is not a column. {suggest(mask, frame)}")
        mask = frame[mask]
    if isinstance(mask, pd.Series) and mask.index.dtype.kind == "O" and not mask.index.equals(frame.index):
        raise ValueError(f"`{argument}` has another index than the object. Reindex it, or pass an array in order.")
    values = np.asarray(mask)
    if values.dtype != bool or values.shape != (len(frame),):
        raise ValueError(f"`{argument}` must hold {len(frame)} values, each True or False.")
    if not values.any():
        raise ValueError(f"`{argument}` is False everywhere, so there is nothing to test.")
    return values
