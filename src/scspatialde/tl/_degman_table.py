"""Lay out DEGman's analyses as they are stored. Natural logs become log2 here."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._core.degman.analysis import Analysis, Settings
from .._core.degman.change import CHANGES
from .._core.degman.laws import FAMILIES, Law
from .._core.degman.permutation import METHODS
from .._core.pvalues import adjust
from .._core.types import Bools, Floats
from .._data.results import LOG2, SIDES, STATUS_DTYPE, Collected, Status, fill_untested, warn_if_unreplicated


class Comparison(NamedTuple):
    """What is kept of one analysis."""

    table: pd.DataFrame
    levels: np.ndarray
    kept: Floats
    residuals: np.ndarray


def lay_out(analysis: Analysis, chosen: Bools, settings: Settings) -> Comparison:
    """Make the columns that depend on no other comparison."""
    genes, subjects = analysis.shapes.genes, analysis.subjects
    tested = ~np.isnan(analysis.pval)
    code = STATUS_DTYPE.categories.get_loc
    failure = Status.FILTERED if settings.published else Status.NOT_CONVERGED
    status = np.select(
        [~chosen, ~analysis.expressed, ~tested],
        [code(Status.NOT_SELECTED), code(Status.TOO_FEW_COUNTS), code(failure)],
        code(Status.OK if subjects is None or subjects.replicated else Status.UNREPLICATED),
    )

    def shown(values: Floats | float) -> Floats:
        return np.where(chosen & analysis.expressed, values, np.nan)

    columns = {
        "log2fc": shown(analysis.effect) / LOG2,
        "pval": analysis.pval,
        "padj": adjust(analysis.pval),
        "status": pd.Categorical.from_codes(status, dtype=STATUS_DTYPE),
        "change": pd.Categorical.from_codes(np.where(tested, analysis.change, -1), CHANGES),
        "distance": genes.distance,
        "distance_empirical": shown(analysis.shapes.histogram_distance),
    }
    if not settings.by_subject:
        columns["pval_method"] = pd.Categorical.from_codes(genes.method, METHODS)
        columns["n_permutations"] = np.where(tested, genes.n_permutations, np.nan)
    else:
        for name, part, field, unit in [
            ("log2fc_se", "level", "se", LOG2),
            ("log2fc_low", "level", "low", LOG2),
            ("log2fc_high", "level", "high", LOG2),
            ("log2fc_pval", "level", "pval", 1),
            ("spread_change", "spread", "estimate", 1),
            ("spread_pval", "spread", "pval", 1),
            ("subject_sd", "level", "subject_sd", LOG2),
        ]:
            columns[name] = shown(getattr(getattr(subjects, part), field)[:, 0] / unit if subjects else np.nan)
    columns |= {
        f"family_{side}": pd.Categorical.from_codes(genes.family[:, n], FAMILIES) for n, side in enumerate(SIDES)
    }
    by_side = dict(zip(Law._fields, np.moveaxis(genes.laws, 2, 0), strict=True))
    for name, values in (by_side | {"mean": analysis.mean, "detection": analysis.detection}).items():
        columns |= {f"{name}_{side}": values[:, n] for n, side in enumerate(SIDES)}
    residuals = (subjects.residuals if subjects else np.empty((len(chosen), 0))).astype(np.float32)
    return Comparison(pd.DataFrame(columns, copy=False), analysis.shapes.levels, analysis.kept, residuals)


def collect(comparisons: pd.DataFrame, found: list[Comparison | None], settings: Settings, fdr: float) -> Collected:
    """Add what depends on all splits of a contrast. ``found`` has an item for each row of ``comparisons``."""
    tables = fill_untested([each and each.table for each in found], comparisons)
    warn_if_unreplicated(comparisons, tables)
    for rows in comparisons.groupby("compared").indices.values():
        _add_hits([tables[row] for row in rows], fdr, 0 if settings.published else settings.min_distance)

    comparisons = comparisons.assign(n_levels=[each.levels.shape[2] if each else 0 for each in found])
    comparisons[[f"depth_kept_{side}" for side in SIDES]] = [each.kept if each else [np.nan] * 2 for each in found]
    if not settings.by_subject:
        comparisons = comparisons.drop(columns=[f"n_subjects_{side}" for side in SIDES])
    # Split by split, as in SpatialDENet's table.
    order = np.argsort(pd.factorize(comparisons["split"])[0], kind="stable")
    made = [each for each in (found[row] for row in order) if each]
    arrays = {"levels": np.hstack([each.levels.reshape(len(each.levels), -1) for each in made])}
    if any(n_residuals := [each.residuals.shape[1] if each else 0 for each in found]):
        comparisons["n_residuals"], arrays["residuals"] = n_residuals, np.hstack([each.residuals for each in made])
    return Collected([tables[row] for row in order], arrays, {"comparisons": comparisons.iloc[order]})


def _add_hits(tables: list[pd.DataFrame], fdr: float, min_distance: float) -> None:
    across = adjust(np.array([table["pval"] for table in tables]))
    hits = np.array([(table["padj"] < fdr) & (table["distance"] >= min_distance) for table in tables])
    for table, padj, hit in zip(tables, across, hits, strict=True):
        # The kind of a change that may be noise would mislead.
        table["change"] = table["change"].where(table["pval"] < fdr)
        for name, values in {"padj_across_splits": padj, "n_splits_hit": hits.sum(axis=0), "hit": hit}.items():
            table.insert(table.columns.get_loc("status") + 1, name, values)
