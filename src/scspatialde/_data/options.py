"""Checks of arguments that several functions share."""

import difflib
import logging
import re
from collections.abc import Iterable
from numbers import Integral
from typing import Literal, get_args

from anndata import AnnData

logger = logging.getLogger("scspatialde")

Variant = Literal["default", "published"]
FORMAT_VERSION = 2


def suggest(name: object, known: Iterable[object]) -> str:
    """Say which names there are, or, among many, which are nearest."""
    names = [str(each) for each in known]
    if len(names) <= 12:
        return f"Choose from {names}." if names else "There are none."
    folded = {each.casefold(): each for each in names}
    nearest = [folded[each] for each in difflib.get_close_matches(str(name).casefold(), folded, n=5, cutoff=0.5)]
    return f"The nearest are {nearest}." if nearest else f"The first are {names[:8]}."


def check_adata(adata: object) -> None:
    """Refuse anything but an AnnData with cells and genes."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not {type(adata).__name__}. Pass the table or modality with the counts.")
    if 0 in adata.shape:
        raise ValueError(
            f"The object has {adata.n_obs} cells and {adata.n_vars} genes. Check the filters that made it."
        )


def check_variant(variant: str) -> None:
    """Refuse an unknown variant."""
    if variant not in get_args(Variant):
        raise ValueError(f"Unknown `variant` {variant!r}. {suggest(variant, get_args(Variant))}")


def check_key(key: str, argument: str) -> None:
    """Refuse a key that h5ad, zarr or SpatialData cannot store."""
    if not (isinstance(key, str) and re.fullmatch(r"\w[\w.-]*", key)):
        raise ValueError(f"`{argument}={key!r}` could not be saved. Use letters, digits, '_', '.' and '-'.")


def check_count(value: object, argument: str) -> None:
    """Refuse anything but a positive whole number."""
    if not (isinstance(value, Integral) and int(value) >= 1):
        raise ValueError(f"`{argument}` must be a whole number of at least 1, not {value!r}.")


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the number of threads: all available cores for None or -1."""
    from joblib import cpu_count

    if n_jobs is None or n_jobs == -1:
        return int(cpu_count())
    check_count(n_jobs, "n_jobs")
    return int(n_jobs)
