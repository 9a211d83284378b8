"""Put the questions to the fit of one split."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core.network.links import lacking_share
from .._core.spatialdenet.inference import Tests, published_tests, subject_tests, tissue_gaps
from .._core.spatialdenet.spillover import may_be_spillover
from .._core.subjects.estimability import Plan
from .._data.design import side_sizes
from .._data.linear_model import LinearModel
from .._data.results import LOG2, SIDES
from .._data.stored_fit import FittedSplit, StudyFit
from ._spatialdenet_table import make_table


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


def answer_split(split: FittedSplit, fit: StudyFit, model: LinearModel, options: Options) -> Answers:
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
