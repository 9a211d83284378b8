"""SpatialDENet's second stage: put questions to the fits of all splits and regions, and store the answers."""

import re
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.compute import map_tasks
from .._core.pvalues import adjust
from .._core.types import Floats, Ints
from .._data.linear_model import LinearModel
from .._data.options import logger
from .._data.results import LOG2, Collected, fill_untested, warn_if_unreplicated, write_results
from .._data.stored_fit import StudyFit
from ._spatialdenet_answers import Answers, Options, answer_split
from ._spatialdenet_regions import compare_regions


def answer(fit: StudyFit, model: LinearModel, options: Options) -> tuple[Collected, Collected | None]:
    """Return the results of the splits and, if there are any, of their regions."""
    found = map_tasks(
        lambda split: answer_split(split, fit, model, options),
        fit.splits + fit.regions,
        options.n_jobs,
        "Testing",
        "split",
    )
    wholes, regions = found[: len(fit.splits)], found[len(fit.splits) :]
    shares = [
        compare_regions(whole, [each for each in regions if each.split.whole == position], model, options)
        for position, whole in enumerate(wholes)
        if regions and whole.tests is not None
    ]
    results = _collect(wholes, fit)
    warn_if_unreplicated(results.info["comparisons"], results.tables)
    if not any(table is not None and table["pval"].notna().any() for each in regions for table in each.tables):
        if regions:
            logger.warning(
                "There are no results by region: none has enough cells in two conditions. Use fewer regions."
            )
        return results, None
    results.info["region_shares"] = pd.concat(shares)
    return results, _collect(regions, fit)


def check_threshold(value: object) -> None:
    """Refuse anything but a size."""
    if not (isinstance(value, int | float | np.number) and 0 <= value < np.inf):
        raise ValueError(f"`log2fc_threshold` must be a number of at least 0, not {value!r}.")


def regions_key(key: str) -> str:
    """Return the key of the results by region."""
    return f"{key}_regions"


def write_answers(adata: AnnData, key: str, answers: tuple[Collected, Collected | None], info: dict[str, Any]) -> None:
    """Write the results. Those by region get a key of their own, and any from an earlier run go."""
    (results, regions), had_regions = answers, "region_shares" in adata.uns.get(key, {})
    write_results(adata, key, results, info)
    if regions is not None:
        params = info["params"] | {"split_by": info["params"]["region_split_key"], "whole_key": key}
        write_results(adata, regions_key(key), regions, info | {"params": params})
    elif had_regions:
        adata.uns.pop(regions_key(key), None)
        own = re.escape(regions_key(key)) + r"(_field|_adjusted|_unadjusted|_continued\d+)?"
        for name in [name for name in adata.varm if re.fullmatch(own, name)]:
            del adata.varm[name]


def of_genes(results: Collected, genes: Ints) -> Collected:
    """Keep the genes that the object still has."""
    tables = [table.iloc[genes] for table in results.tables]
    return Collected(tables, {name: array[genes] for name, array in results.arrays.items()}, results.info)


def _collect(found: list[Answers], fit: StudyFit) -> Collected:
    comparisons = pd.DataFrame([row for each in found for row in each.comparisons])
    tables = fill_untested([table for each in found for table in each.tables], comparisons)
    for rows in comparisons.groupby("contrast").indices.values():
        for row, padj in zip(rows, adjust(np.array([tables[row]["pval"] for row in rows])), strict=True):
            tables[row]["padj_across_splits"] = padj

    fitted = [each for each in found if each.split.fitted is not None]
    effects = np.hstack([_expression(each, len(fit.unit)) for each in fitted]) + np.log(fit.unit)[:, None, None]
    arrays = {name: (effects[:, :, n] / LOG2).astype(np.float32) for n, name in enumerate(["adjusted", "unadjusted"])}
    samples = pd.concat([each.split.samples for each in fitted])
    return Collected(tables, arrays, {"comparisons": comparisons, "samples": samples})


def _expression(answers: Answers, n_genes: int) -> Floats:
    """Return genes by samples by the adjusted and the unadjusted effect."""
    effects = np.full((n_genes, len(answers.split.rows), 2), np.nan)
    if answers.split.log_rates is not None:
        effects[:, :, 1] = answers.split.log_rates
    elif answers.tests is not None:
        effects[:, :, 0], effects[:, :, 1] = answers.tests.primary.effects, answers.tests.unadjusted.effects
    return effects
