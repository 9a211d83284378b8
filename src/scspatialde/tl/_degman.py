from __future__ import annotations

import time
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from .._core.cluster import Workers, spread_splits
from .._core.counts import MIN_GENES_FOR_MEDIAN
from .._core.degman.analysis import Settings, analyse
from .._core.degman.histograms import Cells
from .._core.degman.permutation import TAIL_SIZE
from .._data.counts import Reading, check_gene_names, read_counts, read_size_factors
from .._data.design import (
    Split,
    Study,
    check_comparisons,
    check_testable,
    count_left_out,
    in_samples_with_counts,
    list_comparisons,
    make_splits,
    pairs,
    read_study,
)
from .._data.formula import build_formula, read_names
from .._data.labels import read_column, read_mask
from .._data.lazy import accepts_lazy
from .._data.limits import check_tables
from .._data.linear_model import LinearModel
from .._data.options import Variant, check_count, check_variant, logger, read_adata, resolve_workers
from .._data.questions import ask
from .._data.results import check_result_key, write_results
from .._data.variables import Variables, read_variables, sample_table
from ._degman_table import Comparison, collect, lay_out

if TYPE_CHECKING:
    from spatialdata import SpatialData

MAX_PERMUTATIONS = 10**7


@accepts_lazy
def degman(
    adata: AnnData | SpatialData,
    condition_key: str,
    *,
    reference: str | int | bool | None,
    subject_key: str | None,
    covariates: str | Sequence[str] = (),
    split_by: str | None = None,
    layer: str | None = None,
    fdr: float = 0.05,
    min_distance: float | None = None,
    match_depth: bool | None = None,
    size_factor_key: str | None = None,
    correct_composition: bool = True,
    n_permutations: int | None = None,
    variant: Variant = "default",
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    table_key: str | None = None,
    key_added: str = "degman",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> None:
    """Find genes whose distribution differs between groups of cells: in level, detection, spread or modality.

    Each group's counts get a Poisson, negative binomial or zero-inflated law, and the Bhattacharyya distance measures
    the change. With subjects, their levels and spreads are compared; without, the cells' labels are permuted.

    Parameters
    ----------
    adata
        Raw counts of all genes. No coordinates are needed.
    condition_key
        Column of ``obs`` with two or more conditions.
    reference
        The condition that each other one is compared with. ``"rest"`` compares each with all the others, unless a
        condition has that name; ``None`` does so in any case.
    subject_key
        Column of ``obs`` that names the biological replicate: the animal or patient. A subject in both conditions is
        paired. ``None`` makes cells the replicates, so that the p-values speak of these cells only.
    covariates
        Columns of ``obs`` that describe subjects, such as sex, age or batch, to adjust the tests for.
    split_by
        Column of ``obs``, such as a cell type, whose levels are tested apart.
    layer
        Layer with the counts, if they are not in ``X``.
    fdr
        A gene is a ``hit`` if its ``padj`` is below this.
    min_distance
        A ``hit`` must also have at least this ``distance``, between 0 and 1. It changes no p-value, except in the
        published variant, which tests only genes whose histograms are this far apart, by default 0.15.
    match_depth
        Thin the counts until the groups are equally deep. On by default, and off in the published variant.
    size_factor_key
        Column of ``obs``, such as cell area, to use as each cell's depth in place of its counts.
    correct_composition
        Set the groups' depths by the typical gene. Turn this off if most genes may change in one direction, and give
        size factors that do not depend on them.
    n_permutations
        The most shuffles for a gene, when cells are the replicates: by default 2,000, and 1,000 as published.
    variant
        ``"published"`` is the paper's procedure, which also takes log-normalised input. It ignores subjects, and its
        p-values are too small; use it only to reproduce or compare.
    mask_obs
        Cells to use: a boolean array, or the name of such a column of ``obs``.
    mask_var
        Genes to test and adjust over. All genes still inform the depths and priors.
    table_key
        The table to use, if ``adata`` is a SpatialData object with several.
    key_added
        Key of the results.
    n_jobs
        Number of threads. By default the genes are fitted on the active dask client, or else on all cores, or as many
        as scanpy's setting says. Results do not depend on it.
    rng
        Seed of the thinning and the shuffles.

    Returns
    -------
    Nothing. Writes the table to ``varm[key_added]``, the histograms and the subjects' residuals to further keys of
    ``varm`` that start with it, and labels and settings to ``uns[key_added]``. Read them with :mod:`scspatialde.get`.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.degman_paper(n_genes=400)
    >>> ssd.tl.degman(adata, "condition", reference="control", subject_key=None)
    >>> best = ssd.get.de_results(adata, "degman").nsmallest(3, "pval")
    >>> adata.var.loc[best["gene"], "is_de"].tolist()
    [True, True, True]
    """
    started = time.perf_counter()
    adata = read_adata(adata, table_key)
    check_variant(variant)
    check_gene_names(adata)
    check_result_key(adata, key_added)
    published = variant == "published"
    if published and subject_key is not None:
        read_column(adata, subject_key, "subject_key")
        logger.warning("The published variant ignores `subject_key`: its replicates are the cells.")
    settings = Settings(
        published=published,
        by_subject=subject_key is not None and not published,
        match_depth=not published if match_depth is None else bool(match_depth),
        correct_composition=bool(correct_composition),
        own_depths=size_factor_key is not None,
        min_distance=0.15 * published if min_distance is None else min_distance,
        n_permutations=(1000 if published else 2000) if n_permutations is None else n_permutations,
        workers=resolve_workers(n_jobs),
    )
    _check_settings(settings, fdr, adata.n_vars)
    seed = np.random.default_rng(rng).integers(2**64, dtype=np.uint64)

    chosen_cells, chosen_genes = read_mask(adata.obs, mask_obs, "mask_obs"), read_mask(adata.var, mask_var, "mask_var")
    replicates = subject_key if settings.by_subject else None
    study = read_study(adata, condition_key, reference, replicates, split_by, chosen_cells, allow_rest=True)
    check_comparisons(len(study.split.names), len(study.condition.names) - 1)
    check_tables(adata.n_vars, len(study.split.names) * (len(study.condition.names) - 1))
    if covariates := read_names(covariates, "covariates"):
        variables = _read_covariates(adata, study, condition_key, replicates, covariates)
        study = variables.study
    reading = Reading(layer, study.split.codes, settings.workers.threads)
    counts = read_counts(adata, reading, allow_logs=published and not settings.match_depth)
    depth = counts.totals if size_factor_key is None else read_size_factors(adata, size_factor_key, study.labelled)
    # Empty cells stay: a shallow group has more of them, and thinning gives the other as many.
    usable = in_samples_with_counts(study, depth) if settings.match_depth else study.labelled
    contrasts = [(pair, make_splits(pair, usable)) for pair in pairs(study)]
    check_testable(study, [split for _, each in contrasts for split in each])
    if covariates:
        contrasts = [(pair, _with_covariates(variables, pair, each, condition_key)) for pair, each in contrasts]
    splits = [split for _, each in contrasts for split in each]
    left_out = count_left_out(chosen_cells, study.labelled, usable, splits)

    gene_seeds = _seeds(adata.var_names) * (seed | np.uint64(1))

    def compare(number: int, workers: Workers) -> Comparison | None:
        if not (split := splits[number]).compared:
            return None
        rows, own = split.cells, settings._replace(workers=workers)
        cells = Cells(counts.matrix, counts.log_base, rows, split.sample, _seeds(adata.obs_names[rows]), gene_seeds)
        return lay_out(analyse(cells, depth[rows], split.design, chosen_genes, own, split.name), chosen_genes, own)

    with threadpool_limits(1):
        found = spread_splits(compare, [len(each.cells) for each in splits], settings.workers, "DEGman", "comparison")
    comparisons = pd.concat([list_comparisons(*contrast) for contrast in contrasts], ignore_index=True)
    results = collect(comparisons, found, settings, fdr)

    params = {
        "tool": "degman",
        "variant": variant,
        "condition_key": condition_key,
        "subject_key": replicates,
        "covariates": np.array(covariates, dtype=object) if covariates else None,
        "split_by": split_by,
        "layer": layer,
        "fdr": float(fdr),
        "min_distance": float(settings.min_distance),
        "match_depth": settings.match_depth,
        "size_factor_key": size_factor_key,
        "correct_composition": settings.correct_composition,
        "n_permutations": int(settings.n_permutations),
        "log_base": counts.log_base,
    }
    write_results(adata, key_added, results, {"params": params, "cells_left_out": left_out})
    n_tested = sum(table["pval"].count() for table in results.tables)
    logger.info("Made %d tests in %.1f s. Cells left out: %s.", n_tested, time.perf_counter() - started, left_out)


def _read_covariates(
    adata: AnnData, study: Study, condition_key: str, subject_key: str | None, covariates: list[str]
) -> Variables:
    if subject_key is None:
        raise ValueError("`covariates` describe subjects, so they need a `subject_key` and the default variant.")
    formula = build_formula(condition_key, subject_key, None, covariates, None)
    variables = read_variables(adata, study, formula, condition_key=condition_key)
    if variables.cell_names:
        raise ValueError(
            f"{variables.cell_names} differ among the cells of one subject in one condition, and DEGman compares those "
            "cells as a whole. Test the levels apart with `split_by`."
        )
    return variables


def _with_covariates(variables: Variables, pair: Study, splits: list[Split], condition_key: str) -> list[Split]:
    """Put the covariates in each split's design. One that they confound is left with nothing to compare."""
    if not any(split.compared for split in splits):
        return splits
    of_samples = variables.of_samples.assign(**{condition_key: pd.Categorical.from_codes(*pair.condition)})
    table, subject, rows = sample_table(variables._replace(study=pair, of_samples=of_samples), splits)
    model = LinearModel(variables.formula, table, subject, ask(table, variables.formula, [condition_key]), None)
    model.check(condition_key)
    designs = [
        model.plan(own).design if split.compared else split.design for split, own in zip(splits, rows, strict=True)
    ]
    return [
        split._replace(design=design, compared=split.compared[: len(design.contrasts)])
        for split, design in zip(splits, designs, strict=True)
    ]


def _check_settings(settings: Settings, fdr: float, n_genes: int) -> None:
    for argument, value in [("fdr", fdr), ("min_distance", settings.min_distance)]:
        if not (isinstance(value, Real) and 0 <= value <= 1):
            raise ValueError(f"`{argument}` must be a number between 0 and 1, not {value!r}.")
    check_count(settings.n_permutations, "n_permutations")
    fewest = 1 if settings.published else 10 * TAIL_SIZE
    if not fewest <= settings.n_permutations <= MAX_PERMUTATIONS:
        raise ValueError(f"`n_permutations` must be between {fewest:,} and {MAX_PERMUTATIONS:,}.")
    if settings.own_depths and not settings.match_depth:
        raise ValueError("`size_factor_key` would be ignored, as depth is not matched. Pass `match_depth=True`.")
    if settings.match_depth and not settings.own_depths and n_genes < MIN_GENES_FOR_MEDIAN:
        raise ValueError(
            f"With {n_genes} genes, a change cannot be told from a difference in depth. Keep all genes and choose some "
            "with `mask_var`, or give a `size_factor_key`, or pass `match_depth=False` if the groups are equally deep."
        )


def _seeds(names: pd.Index) -> NDArray[np.uint64]:
    """Hash the names. Repeats of one, as of a barcode on several slides, are numbered first."""
    hashes = pd.Series(pd.util.hash_array(names.to_numpy(dtype=object), categorize=False))
    return pd.util.hash_array(hashes.to_numpy() + hashes.groupby(hashes, sort=False).cumcount().to_numpy(np.uint64))
