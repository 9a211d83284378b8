from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from anndata import AnnData
from threadpoolctl import threadpool_limits

from .._data.design import check_comparisons
from .._data.formula import read_names
from .._data.lazy import accepts_lazy
from .._data.limits import check_tables
from .._data.linear_model import LinearModel
from .._data.options import read_adata, resolve_n_jobs
from .._data.questions import ask, default_questions, is_categorical
from .._data.results import check_result_key
from .._data.stored_fit import read_fit, stored_formula
from ._spatialdenet_answers import Options
from ._spatialdenet_tests import answer, check_threshold, of_genes, regions_key, write_answers

if TYPE_CHECKING:
    from spatialdata import SpatialData


@accepts_lazy
def contrast(
    adata: AnnData | SpatialData,
    term: str | Sequence[str] | None = None,
    *,
    compared: object = None,
    reference: object = None,
    at: Mapping[str, object] | None = None,
    design: str | None = None,
    log2fc_threshold: float = 0.0,
    key: str = "spatialdenet",
    table_key: str | None = None,
    key_added: str = "contrast",
    n_jobs: int | None = None,
) -> None:
    """Test another contrast, interaction or whole term from SpatialDENet's stored fit, without the counts.

    An effect is averaged, with equal weights, over the levels of whatever it is crossed with and ``at`` does not fix.
    Without ``term``, ``compared``, ``reference`` and ``at``, the fit's own contrasts are tested again.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.spatialdenet` ran on, or a subset of it.
    term
        A column of the design; by default the condition. Two levels give their difference, a number its slope, and more
        levels one joint test. ``"treatment:genotype"``, or a list, asks how the first's effect depends on the others.
    compared, reference
        Levels of the term's first column; a list stands for their mean. With ``reference`` alone, each other level is
        compared with it. For a number, two values.
    at
        Levels or values at which to hold other columns, such as ``{"genotype": "KO"}``.
    design
        Another formula of the fit's columns, in place of its ``design`` and ``covariates``. Covariates of cells stay.
    log2fc_threshold
        Test whether the absolute ``log2fc`` is above this, rather than above 0.
    key
        The ``key_added`` of the fit.
    table_key
        The table to use, if ``adata`` is a SpatialData object with several.
    key_added
        Key of the results.
    n_jobs
        Number of threads; by default all cores, or scanpy's setting.

    Returns
    -------
    Nothing. Writes results like those of the fit, for ``get.de_results(adata, key_added)`` and the plots.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=50)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.tl.contrast(adata, compared="control", reference="treated", log2fc_threshold=0.5)
    >>> ssd.get.de_results(adata, "contrast")["contrast"].unique().tolist()
    ['control vs treated']
    """
    adata = read_adata(adata, table_key)
    fit, info, genes = read_fit(adata, key)
    check_threshold(log2fc_threshold)
    params, keys = info["params"], [key_added, regions_key(key_added)] if fit.regions else [key_added]
    for each in keys:
        check_result_key(adata, each)
        if each in (key, regions_key(key)) or "fit" in adata.uns.get(each, {}):
            raise ValueError(f"{each!r} holds a fit, which would be lost. Change `key_added`.")
    if not (at is None or isinstance(at, Mapping)):
        raise TypeError("`at` must map columns to their levels, as in `at={'genotype': 'KO'}`.")

    condition, time, formula = params["condition_key"], params.get("time_key"), stored_formula(fit, params, design)
    if term is None and compared is None and reference is None and not at:
        questions = default_questions(fit.table, formula, condition, time if time in formula.columns else None)
    else:
        names = term.split(":") if isinstance(term, str) and term not in fit.table else read_names(term, "term")
        names = [name if name in fit.table else name.strip(" `") for name in names] or [condition]
        if term is None and reference is None and is_categorical(fit.table[condition]):
            reference = fit.table[condition].cat.categories[0]
        questions = ask(fit.table, formula, names, compared=compared, reference=reference, at=at)
    check_comparisons(max(len(fit.splits), len(fit.regions)), len(questions))
    check_tables(len(fit.chosen), (len(fit.splits) + len(fit.regions)) * len(questions))
    model = LinearModel(formula, fit.table, fit.subject, questions, time)
    model.check(condition)

    with threadpool_limits(1):
        options = Options(False, bool(params["correct_composition"]), log2fc_threshold, resolve_n_jobs(n_jobs))
        results, regions = answer(fit, model, options)
    changed = {"fit_key": key, "log2fc_threshold": float(log2fc_threshold)}
    changed |= {} if design is None else {"design": design, "covariates": None}
    shared = {name: info[name] for name in ("cells_left_out", "nodes", "network_checksum", "n_genes")}
    answers = of_genes(results, genes), regions and of_genes(regions, genes)
    write_answers(adata, key_added, answers, shared | {"params": params | changed})
