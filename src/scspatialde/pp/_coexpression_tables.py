"""The cohort's ``obs`` and ``var``, from those of the cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core.types import Ints
from .._data.labels import label_text


def subject_table(obs: pd.DataFrame, rows: Sequence[Ints], names: Sequence[str]) -> pd.DataFrame:
    """Return the number of cells of each subject, and the columns that are constant within every one."""
    sizes, first, cells = [len(each) for each in rows], [each[0] for each in rows], np.concatenate(rows)
    first_of_cell = np.repeat(first, sizes)

    def is_constant(column: pd.Series) -> bool:
        try:
            # Most columns already vary within the first subject.
            if column.iloc[rows[0]].nunique(dropna=False) > 1:
                return False
            codes, _ = pd.factorize(column)
        except TypeError:  # Lists and the like.
            return False
        return np.array_equal(codes[cells], codes[first_of_cell])

    table = obs.iloc[first].loc[:, [is_constant(column) for _, column in obs.items()]]
    return storable(table.set_axis(pd.Index(names, dtype=object))).assign(n_cells=sizes)


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with names and types that h5ad and zarr can hold."""
    columns = {str(name).replace("/", "_"): _storable_column(column) for name, column in table.items()}
    return pd.DataFrame(columns, index=table.index.rename(None))


def _storable_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.remove_unused_categories()
        if column.cat.categories.inferred_type in ("string", "integer", "floating", "boolean"):
            return column
        return column.cat.rename_categories(str)
    if column.dtype == object:
        column = column.convert_dtypes()
    if pd.api.types.is_float_dtype(column) and not isinstance(column.dtype, np.dtype):
        return column.astype(np.float64)
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.astype(object).map(label_text, na_action="ignore").astype("category")
