"""Store and load an audit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.types import Ints
from .fits import check_free, tool_of
from .results import check_format, write_info

TABLES = ("false_positives", "power", "stability")


def checksum_of(tables: Sequence[pd.DataFrame]) -> str:
    """Summarise a fit by its p-values, so that an audit can tell when its fit has been replaced."""
    return f"{pd.util.hash_array(np.concatenate([table['pval'] for table in tables])).sum():016x}"


def check_audit_key(adata: AnnData, key: str) -> None:
    """Refuse a key that cannot be saved, or under which something else is stored."""
    check_free(adata, key, "audit", {key: "varm"})


def write_audit(
    adata: AnnData, key: str, tables: Mapping[str, list[pd.DataFrame]], genes: Ints, params: dict[str, Any]
) -> None:
    """Write the tables that have rows, and the position by which each of the object's genes is known in them."""
    adata.varm[key] = genes[:, None]
    write_info(adata, key, params=params, **{name: pd.concat(parts) for name, parts in tables.items() if parts})


def read_audit(adata: AnnData, key: str) -> dict[str, Any]:
    """Return ``uns[key]``, or say which call makes it."""
    check_format(adata.uns.get(key), key)
    if tool_of(adata.uns.get(key)) != "audit":
        raise KeyError(f"No audit under {key!r}. Run `scspatialde.tl.audit` first, or pass its `key_added` as `key`.")
    params = adata.uns[key]["params"]
    if params["fit_key"] in adata.uns and adata.uns[params["fit_key"]].get("fit_checksum") != params["fit_checksum"]:
        raise ValueError(f"The results under {params['fit_key']!r} changed after their audit. Run `tl.audit` again.")
    return dict(adata.uns[key])
