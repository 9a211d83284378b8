"""The part of an audit that its plot shows."""

import pandas as pd
from anndata import AnnData

from .._data.audit import TABLES, read_audit
from .._data.design import ALL_CELLS
from .._data.results import choose_label
from ._audit import LABELS, audit


def audited_rows(
    adata: AnnData, key: str, split: str | None, contrast: str | None
) -> tuple[list[str], dict[str, pd.DataFrame]]:
    """Return the names of the chosen comparisons, and their part of each table, with the comparison's ``row``."""
    stored = read_audit(adata, key)
    rows = stored["false_positives"][LABELS].drop_duplicates().astype(str)
    for column, label in {"split": split, "contrast": contrast}.items():
        if label is not None:
            rows = rows[rows[column] == choose_label(label, rows[column], column)]
    rows = rows.assign(row=range(len(rows)))
    names = rows["contrast"]
    if (rows["split"] != ALL_CELLS).any():
        names = rows["split"] + ": " + names if names.nunique() > 1 else rows["split"]
    # Joint tests have no power, and a run may have no hits.
    tables = {
        name: audit(adata, name, key=key).merge(rows, on=LABELS) if name in stored else rows[:0]  # type: ignore[arg-type]
        for name in TABLES
    }
    return names.tolist(), tables
