"""Lay out one question's tests in one split. Natural logs become log2 here."""

import numpy as np
import pandas as pd

from .._core.pvalues import adjust, cauchy_combination
from .._core.spatialdenet.causes import CAUSES, name_causes
from .._core.spatialdenet.evidence import Fitted
from .._core.spatialdenet.inference import Tests
from .._core.subjects.shrinkage import shrink
from .._core.types import Bools, Floats, Ints
from .._data.results import LOG2, SIDES, STATUS_DTYPE, Status


def join_pvalues(pvalues: Floats) -> Floats:
    """Test that any of the columns has an effect."""
    return pvalues[:, 0] if pvalues.shape[1] == 1 else cauchy_combination(pvalues.T, np.ones(pvalues.shape[1]))


def make_table(
    fitted: Fitted, tests: Tests, contrasts: Ints, joint: bool, sides: Bools, *, chosen: Bools, unit: Floats
) -> pd.DataFrame:
    """Make the table. ``sides`` marks the fit's samples on each side, if the question is a plain difference."""
    fits, good = fitted.fits, Status.OK if tests.replicated[contrasts].all() else Status.UNREPLICATED
    in_neither_arm = sides.any() & (fits.detected @ sides.any(axis=0) == 0)
    status = np.select(
        [~chosen, ~fits.expressed | in_neither_arm, ~fits.converged],
        [
            STATUS_DTYPE.categories.get_loc(each)
            for each in (Status.NOT_SELECTED, Status.TOO_FEW_COUNTS, Status.NOT_CONVERGED)
        ],
        good_code := STATUS_DTYPE.categories.get_loc(good),
    )

    def shown(values: Floats) -> Floats:
        return np.where(status == good_code, values, np.nan)

    def effect(values: Floats) -> Floats:
        return shown(values[:, contrasts[0]]) + (np.nan if joint else 0.0)

    def pvalue(values: Floats) -> Floats:
        return shown(join_pvalues(values[:, contrasts]))

    columns = {
        "log2fc": effect(tests.primary.estimate) / LOG2,
        "pval": pvalue(tests.pval),
        "padj": adjust(pvalue(tests.pval)),
        "status": pd.Categorical.from_codes(status, dtype=STATUS_DTYPE),
        "log2fc_se": effect(tests.primary.se) / LOG2,
        "log2fc_low": effect(tests.primary.low) / LOG2,
        "log2fc_high": effect(tests.primary.high) / LOG2,
        "log2fc_pval": pvalue(tests.primary.pval),
    }
    for name, kind, part, base in [
        ("activation", "logodds", tests.activation_part, 1.0),
        ("count", "log2fc", tests.count_part, LOG2),
        ("unadjusted", "log2fc", tests.unadjusted, LOG2),
    ]:
        columns[f"{name}_{kind}"] = effect(part.estimate) / base
        columns[f"{name}_se"] = effect(part.se) / base
        columns[f"{name}_pval"] = pvalue(part.pval)
        columns[f"{name}_padj"] = adjust(columns[f"{name}_pval"])
    n_cells = np.where(sides.any(axis=1), sides @ fitted.cells, np.nan)
    for name, values in [("mean", fits.counts * unit[:, None]), ("detection", fits.detected)]:
        columns |= dict(zip([f"{name}_{side}" for side in SIDES], (values @ sides.T / n_cells).T, strict=True))
    columns["dispersion"] = np.where(np.isnan(columns["count_pval"]), np.nan, 1 / fits.size)
    columns["tau"] = shown(fits.tau)
    columns["field_sd"] = shown(fits.field_sd) / LOG2
    columns["subject_sd"] = shown(tests.primary.subject_sd[:, contrasts[0]]) / LOG2

    columns["log2fc_shrunk"] = shrink(columns["log2fc"], columns["log2fc_se"])
    columns["mix_log2fc"], columns["mix_pval"] = effect(tests.mix.estimate) / LOG2, pvalue(tests.mix.pval)
    within, mix = (np.abs(each.estimate[:, contrasts]).max(axis=1) for each in (tests.primary, tests.mix))
    cause = name_causes(columns["pval"], columns["padj"], columns["unadjusted_padj"], columns["mix_pval"], within, mix)
    columns["cause"] = pd.Categorical.from_codes(cause, CAUSES)
    return pd.DataFrame(columns)
