from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from .._core.compute import map_tasks
from .._core.pvalues import adjust
from .._core.spatialdenet.audit import planted_test, primary_test
from .._core.spatialdenet.inference import Comparer
from .._core.subjects.estimability import Plan
from .._core.types import Bools, Floats
from .._data.audit import TABLES, check_audit_key, write_audit
from .._data.lazy import accepts_lazy
from .._data.linear_model import LinearModel
from .._data.options import check_count, logger, read_adata, resolve_n_jobs
from .._data.questions import default_questions
from .._data.relabelling import Relabellings
from .._data.results import LOG2
from .._data.stored_fit import FittedSplit, StudyFit, read_fit, stored_formula
from ._spatialdenet_table import join_pvalues

if TYPE_CHECKING:
    from spatialdata import SpatialData

PLANTED_SHARE = 0.1
NOMINAL_LEVEL = 0.05
TOO_FEW = "There are too few subjects to relabel: an audit needs two in each condition, and more with covariates."
#: The name of a table, and rows of it.
Rows = Iterator[tuple[str, pd.DataFrame]]


@accepts_lazy
def audit(
    adata: AnnData | SpatialData,
    key: str = "spatialdenet",
    *,
    n_relabellings: int = 10,
    log2fc: Sequence[float] = (0.25, 0.5, 1.0, 2.0),
    fdr: float = 0.05,
    table_key: str | None = None,
    key_added: str = "audit",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> None:
    """Measure SpatialDENet's false positives, its power and the stability of its hits, on your own data.

    Whole subjects get false conditions, with the true ones kept as covariates, so that every call is false. Effects are
    then planted in a tenth of the genes by thinning their counts. Last, each subject is left out of the true analysis
    in turn. All of it works from the stored fit.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.spatialdenet` ran on, or a subset of it.
    key
        That tool's ``key_added``.
    n_relabellings
        The most to try. Few subjects allow fewer: 4 v 4 have 18 balanced ones, and 2 v 2 have 2.
    log2fc
        Sizes of the planted effects.
    fdr
        A gene is called if its ``padj`` is below this.
    table_key
        The table to use, if ``adata`` is a SpatialData object with several.
    key_added
        Key of the audit.
    n_jobs
        Number of threads; by default all cores, or scanpy's setting. Results do not depend on it.
    rng
        Seed of the relabellings and the thinning.

    Returns
    -------
    Nothing. Writes ``uns[key_added]``; read it with :func:`~scspatialde.get.audit`.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=100)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.tl.audit(adata, n_relabellings=5)
    >>> bool(ssd.get.audit(adata, "false_positives")["false_positive_rate"].mean() < 0.1)
    True
    """
    adata = read_adata(adata, table_key)
    fit, info, genes = read_fit(adata, key)
    check_audit_key(adata, key_added)
    check_count(n_relabellings, "n_relabellings")
    sizes = np.unique(np.asarray(log2fc, dtype=np.float64))
    if not (len(sizes) and 0 < sizes[0] <= sizes[-1] < np.inf):
        raise ValueError(f"`log2fc` must hold sizes above 0, not {log2fc!r}.")
    if not (isinstance(fdr, float) and 0 < fdr < 1):
        raise ValueError(f"`fdr` must be a number between 0 and 1, not {fdr!r}.")

    params, generator = info["params"], np.random.default_rng(rng)
    condition, time, formula = params["condition_key"], params.get("time_key"), stored_formula(fit, params)
    model = LinearModel(formula, fit.table, fit.subject, default_questions(fit.table, formula, condition, time), time)
    relabellings = Relabellings(model, condition, generator)
    testable = [split for split in fit.splits if split.fitted and (split.fitted.fits.converged & fit.chosen).any()]
    auditors = [_Auditor(fit, split, model, params, fdr) for split in testable]
    with threadpool_limits(1):
        tasks: list[Callable[[], Rows]] = [
            partial(auditor.relabelled, plan, number, sizes, generator.spawn(1)[0])
            for auditor in auditors
            for number, plan in enumerate(relabellings.plans(auditor.split.rows, n_relabellings))
        ]
        if not tasks:
            raise ValueError(TOO_FEW)
        tasks += [auditor.stability for auditor in auditors]
        rows = [row for each in map_tasks(_run, tasks, resolve_n_jobs(n_jobs), "Auditing", "run") for row in each]

    tables = {name: [part for table, part in rows if table == name and len(part)] for name in TABLES}
    if not tables["false_positives"]:
        raise ValueError(TOO_FEW)
    source = {"fit_key": key, "fit_checksum": info["fit_checksum"]}
    write_audit(adata, key_added, tables, genes, {"tool": "audit", "fdr": fdr} | source)
    rates = pd.concat(tables["false_positives"])["false_positive_rate"]
    logger.info("With false conditions, %.1f%% of genes had p < 0.05; 5%% is right.", 100 * rates.mean())


def _run(task: Callable[[], Rows]) -> list[tuple[str, pd.DataFrame]]:
    return list(task())


class _Auditor:
    """Repeats the tests of one split, on the genes that converged."""

    def __init__(
        self, fit: StudyFit, split: FittedSplit, model: LinearModel, params: dict[str, Any], fdr: float
    ) -> None:
        assert split.fitted is not None
        converged = split.fitted.fits.converged
        self.fitted, self.chosen = split.fitted.of_genes(converged), fit.chosen[converged]
        self.genes, self.split, self.model, self.fdr = np.flatnonzero(converged), split, model, fdr
        self.condition, self.true = params["condition_key"], model.plan(split.rows)
        self.options = bool(params["correct_composition"]), params["log2fc_threshold"] * LOG2

    def relabelled(self, plan: Plan, relabelling: int, sizes: Floats, rng: np.random.Generator) -> Rows:
        """Count the false calls of one relabelling, and the planted effects that it finds."""
        pvalues = primary_test(Comparer(self.fitted, plan.design, *self.options))[1]
        for question, contrasts, own in zip(self.model.questions, plan.contrasts, self.true.contrasts, strict=True):
            if len(contrasts) == 0 or len(own) == 0 or self.condition not in question.tested:
                continue
            labels = {"split": self.split.name, "contrast": question.name, "relabelling": relabelling}
            pval = join_pvalues(pvalues[self.chosen][:, contrasts])
            found = {
                "false_positive_rate": (pval < NOMINAL_LEVEL).mean(),
                "n_false_calls": (adjust(pval) < self.fdr).sum(),
            }
            yield "false_positives", pd.DataFrame([labels | {"n_genes": len(pval)} | found])
            if question.joint:
                continue

            n_planted = max(round(PLANTED_SHARE * self.chosen.sum()), 1)
            planted, effects = (
                rng.choice(np.flatnonzero(self.chosen), n_planted, replace=False),
                np.zeros(len(self.chosen)),
            )
            effects[planted] = np.resize(rng.permutation(sizes), n_planted) * rng.choice([-1, 1], n_planted)
            design = plan.design._replace(contrasts=plan.design.contrasts[contrasts])
            # False conditions are less well balanced than the true ones, which larger effects make up for.
            imbalance = np.linalg.norm(design.weights) / np.linalg.norm(self.true.design.weights[:, own])
            pval = planted_test(
                Comparer(self.fitted, design, *self.options), effects * imbalance * LOG2, question.is_slope, rng
            )
            called, size = adjust(pval[self.chosen]) < self.fdr, np.abs(effects[self.chosen])
            counts = [
                {"log2fc": each, "n_genes": (size == each).sum(), "n_called": called[size == each].sum()}
                for each in [0, *sizes]
            ]
            yield "power", pd.DataFrame([labels | each for each in counts])

    def stability(self) -> Rows:
        """Leave each subject out in turn, and follow the hits."""
        names = self.split.samples["subject"].to_numpy(dtype=object)
        estimate, pval, padj = self._answers(np.ones(len(names), dtype=bool))
        hits, subjects = padj < self.fdr, pd.unique(names)
        if not hits.any():
            return
        estimates, pvalues, adjusted = np.stack([self._answers(names != subject) for subject in subjects], axis=1)
        pvalues = np.nan_to_num(pvalues, nan=1)
        for number, question in enumerate(self.model.questions):
            genes = hits[number]
            columns = {"split": self.split.name, "contrast": question.name, "position": self.genes[genes]} | {
                "log2fc": estimate[number, genes] / LOG2,
                "pval": pval[number, genes],
                "stability": (adjusted[:, number, genes] < self.fdr).mean(axis=0),
                "worst_pval": pvalues[:, number, genes].max(axis=0),
                "worst_without": subjects[pvalues[:, number, genes].argmax(axis=0)],
                "log2fc_min": np.fmin.reduce(estimates[:, number, genes]) / LOG2,
                "log2fc_max": np.fmax.reduce(estimates[:, number, genes]) / LOG2,
            }
            yield "stability", pd.DataFrame(columns)

    def _answers(self, kept: Bools) -> Floats:
        """Return the estimates, p-values and adjusted ones from some samples: each questions by genes."""
        found = np.full((3, len(self.model.questions), len(self.chosen)), np.nan)
        plan = self.model.plan(self.split.rows[kept]) if kept.any() else None
        if plan is None or len(plan.design.contrasts) == 0:
            return found
        estimate, pvalues = primary_test(Comparer(self.fitted.of_samples(kept), plan.design, *self.options))
        for number, (question, contrasts) in enumerate(zip(self.model.questions, plan.contrasts, strict=True)):
            if len(contrasts):
                pval = np.where(self.chosen, join_pvalues(pvalues[:, contrasts]), np.nan)
                found[:, number] = estimate[:, contrasts[0]] + (np.nan if question.joint else 0), pval, adjust(pval)
        return found
