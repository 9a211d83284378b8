"""Lay out SpatialDENet's analyses as they are stored. Natural logs become log2 here."""

import numpy as np
import pandas as pd

from .._core.pvalues import adjust
from .._core.spatialdenet.analysis import Analysis
from .._core.types import Bools
from .._data.design import Split
from .._data.results import STATUS_DTYPE, Collected, Status, fill_untested, warn_if_unreplicated

LOG2 = np.log(2)


def collect(splits: list[Split], comparisons: pd.DataFrame, analyses: dict[str, Analysis], chosen: Bools) -> Collected:
    """Make a table for each row of ``comparisons``. ``analyses`` has the splits that could be tested, by name."""
    tested = [split for split in splits if split.name in analyses]
    tables, gaps = {}, {}
    for split in tested:
        for index, compared in enumerate(split.compared):
            good = Status.OK if analyses[split.name].tests.replicated[index] else Status.UNREPLICATED
            tables[split.name, compared] = _table(analyses[split.name], index, chosen, good)
            gaps[split.name, compared] = analyses[split.name].gaps[index]
    rows = list(zip(comparisons["split"], comparisons["compared"], strict=True))
    ordered = fill_untested([tables.get(row) for row in rows])
    warn_if_unreplicated(comparisons, ordered)

    found = [analyses[split.name] for split in tested]
    arrays = {
        "field": [np.where(each.fits.converged[:, None], each.fits.field, np.nan) for each in found],
        "adjusted": [each.adjusted for each in found],
        "unadjusted": [each.unadjusted for each in found],
    }
    return Collected(
        ordered,
        {name: (np.hstack(parts) / LOG2).astype(np.float32) for name, parts in arrays.items()},
        {
            "comparisons": comparisons.assign(tissue_gap=[gaps.get(row, np.nan) for row in rows]),
            "samples": pd.concat([split.samples for split in tested]),
        },
    )


def _table(analysis: Analysis, contrast: int, chosen: Bools, good: Status) -> pd.DataFrame:
    fits, tests = analysis.fits, analysis.tests
    in_neither_arm = analysis.detection[:, [0, contrast + 1]].sum(axis=1) == 0
    status = np.select(
        [~chosen, ~fits.expressed | in_neither_arm, ~fits.converged],
        [Status.NOT_SELECTED.value, Status.TOO_FEW_COUNTS.value, Status.NOT_CONVERGED.value],
        good.value,
    )

    def shown(values: np.ndarray) -> np.ndarray:
        return np.where(status == good.value, values[:, contrast] if values.ndim == 2 else values, np.nan)

    columns = {
        "log2fc": shown(tests.primary.estimate) / LOG2,
        "pval": shown(tests.pval),
        "padj": adjust(shown(tests.pval)),
        "status": pd.Categorical(status, dtype=STATUS_DTYPE),
        "log2fc_se": shown(tests.primary.se) / LOG2,
        "log2fc_low": shown(tests.primary.low) / LOG2,
        "log2fc_high": shown(tests.primary.high) / LOG2,
        "log2fc_pval": shown(tests.primary.pval),
    }
    for name, effect, part, unit in [
        ("activation", "logodds", tests.activation_part, 1.0),
        ("count", "log2fc", tests.count_part, LOG2),
        ("unadjusted", "log2fc", tests.unadjusted, LOG2),
    ]:
        columns[f"{name}_{effect}"] = shown(part.estimate) / unit
        columns[f"{name}_se"] = shown(part.se) / unit
        columns[f"{name}_pval"] = shown(part.pval)
        columns[f"{name}_padj"] = adjust(shown(part.pval))
    for name, values in [("mean", analysis.mean), ("detection", analysis.detection)]:
        columns[f"{name}_reference"], columns[f"{name}_compared"] = values[:, 0], values[:, contrast + 1]
    columns["dispersion"] = np.where(np.isnan(columns["count_pval"]), np.nan, 1 / fits.size)
    columns["tau"] = shown(fits.tau)
    columns["field_sd"] = shown(fits.field_sd) / LOG2
    columns["subject_sd"] = shown(tests.primary.subject_sd) / LOG2
    return pd.DataFrame(columns)
