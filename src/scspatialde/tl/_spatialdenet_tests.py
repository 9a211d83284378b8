"""SpatialDENet's second stage: put questions to the fits of all splits and regions, and store the answers."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.compute import map_tasks
from .._core.network.links import lacking_share
from .._core.pvalues import adjust
from .._core.spatialdenet.inference import Tests, published_tests, subject_tests, tissue_gaps
from .._core.spatialdenet.regions import Region, departure_pvalues, share_pvalues
from .._core.spatialdenet.spillover import may_be_spillover
from .._core.subjects.estimability import Plan
from .._core.types import Floats, Ints
from .._data.design import side_sizes
from .._data.linear_model import LinearModel
from .._data.options import logger
from .._data.results import Collected, fill_untested, warn_if_unreplicated, write_results
from .._data.stored_fit import FittedSplit, StudyFit
from ._spatialdenet_table import LOG2, SIDES, join_pvalues, make_table


class Options(NamedTuple):
    """The user's choices."""

    published: bool
    correct_composition: bool
    log2fc_threshold: float
    n_jobs: int


class Answers(NamedTuple):
    """One split's results. The lists have an item for each question."""

    split: FittedSplit
    plan: Plan | None
    tests: Tests | None
    #: None where the split cannot answer.
    tables: list[pd.DataFrame | None]
    comparisons: list[dict[str, Any]]


def answer(fit: StudyFit, model: LinearModel, options: Options) -> tuple[Collected, Collected | None]:
    """Return the results of the splits and, if there are any, of their regions."""
    found = map_tasks(
        lambda split: _answer_split(split, fit, model, options),
        fit.splits + fit.regions,
        options.n_jobs,
        "Testing",
        "split",
    )
    wholes, regions = found[: len(fit.splits)], found[len(fit.splits) :]
    shares = [
        _compare_regions(whole, [each for each in regions if each.split.whole == position], model, options)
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


def _answer_split(split: FittedSplit, fit: StudyFit, model: LinearModel, options: Options) -> Answers:
    fitted, table = split.fitted, fit.table.iloc[split.rows]
    plan = None if fitted is None else model.plan(split.rows)
    answers = Answers(split, plan, None, [None] * len(model.questions), [])
    all_sides = [question.sides(table) for question in model.questions]
    for question, sides in zip(model.questions, all_sides, strict=True):
        row: dict[str, Any] = {
            "split": split.name,
            "contrast": question.name,
            "reference": question.reference,
            "compared": question.compared,
        }
        for side, samples in zip(SIDES, sides or [slice(None)] * 2, strict=True):
            row |= side_sizes(side, split.samples[samples])
        answers.comparisons.append(row | dict.fromkeys(["tissue_gap", "lacking_reference", "lacking_compared"], np.nan))
    if fitted is None or plan is None or len(plan.design.contrasts) == 0:
        return answers

    design = plan.design
    # The published model is fitted by group.
    unit_of = design.member > 0 if options.published else np.eye(len(table), dtype=bool)
    if options.published:
        tests = published_tests(fitted, design)
    else:
        spare_threads = max(options.n_jobs // len(fit.splits + fit.regions), 1)
        tests = subject_tests(
            fitted, design, options.correct_composition, options.log2fc_threshold * LOG2, spare_threads
        )
    gaps = tissue_gaps(fitted._replace(shares=fitted.shares @ unit_of.T), design)
    if split.neighbors is not None:
        leaks = may_be_spillover(np.exp(tests.primary.effects), split.neighbors / fitted.depth, design.weights)

    for number, (question, contrasts, sides) in enumerate(zip(model.questions, plan.contrasts, all_sides, strict=True)):
        if len(contrasts) == 0:
            continue
        units = np.array(sides or np.zeros((2, len(table)), dtype=bool)) @ unit_of
        found = make_table(fitted, tests, contrasts, question.joint, units, chosen=fit.chosen, unit=fit.unit)
        if split.neighbors is not None:
            found["spillover"] = leaks[:, contrasts].any(axis=1) & (found[["pval", "unadjusted_pval"]] < 0.05).any(
                axis=1
            )
        answers.tables[number], row = found, answers.comparisons[number]
        row["tissue_gap"] = gaps[contrasts].max()
        if units.any(axis=1).all():
            arms = units @ fitted.shares.T
            row |= {
                f"lacking_{side}": lacking_share(fitted.features, arms[n], arms[1 - n]) for n, side in enumerate(SIDES)
            }
    return answers._replace(tests=tests)


def _compare_regions(whole: Answers, regions: list[Answers], model: LinearModel, options: Options) -> pd.DataFrame:
    """Add the tests across regions to the tables, and return the tests of the regions' shares."""
    assert whole.plan is not None
    tested = [
        (
            each,
            each.plan,
            Region(
                each.split.fitted,
                each.plan.design,
                each.tests.primary.effects,
                np.searchsorted(whole.split.rows, each.split.rows),
            ),
        )
        for each in regions
        if each.tests and each.plan and each.split.fitted and each.split.fitted.fits.converged.any()
    ]
    departures = departure_pvalues([each[2] for each in tested], len(whole.split.rows), options.correct_composition)
    for region in regions:
        for table in region.tables:
            if table is not None:
                _add_test(table, "departure", np.nan)
    for (region, plan, _), pval in zip(tested, departures, strict=False):
        for table, contrasts in zip(region.tables, plan.contrasts, strict=True):
            if table is not None:
                _add_test(table, "departure", join_pvalues(pval[:, contrasts]))

    n_cells, rows = np.array([each.split.region_cells for each in regions], dtype=np.float64), []
    shares, share_pval = n_cells / np.maximum(n_cells.sum(axis=0), 1), share_pvalues(n_cells, whole.plan.design)
    for number, (question, table, contrasts) in enumerate(
        zip(model.questions, whole.tables, whole.plan.contrasts, strict=True)
    ):
        if table is None:
            continue
        parts = [part for region in regions if (part := region.tables[number]) is not None]
        for name, column, fewest in [("any_region", "pval", 1), ("regions_differ", "departure_pval", 2)]:
            pvalues = np.array([part[column] for part in parts]).T
            _add_test(table, name, join_pvalues(pvalues) if len(parts) >= fewest else np.nan)
        sides, pval = question.sides(model.table.iloc[whole.split.rows]), join_pvalues(share_pval[:, contrasts])
        means = {f"share_{side}": shares[:, sides[n]].mean(axis=1) if sides else np.nan for n, side in enumerate(SIDES)}
        labels = {
            "split": whole.split.name,
            "contrast": question.name,
            "region": [each.split.region for each in regions],
        }
        rows.append(pd.DataFrame(labels | means | {"pval": pval, "padj": adjust(pval)}))
    return pd.concat(rows)


def _add_test(table: pd.DataFrame, name: str, pval: Floats | float) -> None:
    table[f"{name}_pval"] = np.where(table["pval"].notna(), pval, np.nan)
    table[f"{name}_padj"] = adjust(table[f"{name}_pval"].to_numpy())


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
