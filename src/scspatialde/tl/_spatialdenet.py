from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from .._core.network.coarsening import MAX_COMMUNITIES
from .._core.spatialdenet.analysis import Cells, Settings
from .._core.spatialdenet.fit import Field
from .._core.types import Bools, Ints
from .._data.audit import checksum_of
from .._data.counts import Family, Reading, check_gene_names, read_size_factors
from .._data.design import Split, check_comparisons, check_testable, count_left_out, make_splits, read_study
from .._data.formula import build_formula, read_names
from .._data.labels import Labels, read_column, read_labels, read_mask
from .._data.lazy import accepts_lazy
from .._data.limits import check_fits, check_tables
from .._data.linear_model import LinearModel
from .._data.network import read_tissue, write_network
from .._data.options import Variant, check_variant, logger, read_adata, resolve_workers
from .._data.questions import default_questions, is_categorical
from .._data.results import LOG2, check_result_key
from .._data.stored_fit import FittedSplit, StudyFit, pack_fit
from .._data.variables import Variables, read_variables, sample_table
from ..pp._tissue_network import DEFAULT_KEYS, fitting_network
from ._spatialdenet_answers import Options
from ._spatialdenet_fit import Fitter, neighbor_totals
from ._spatialdenet_regions import cross_with_regions, find_communities, place_regions
from ._spatialdenet_tests import answer, check_threshold, regions_key, write_answers

if TYPE_CHECKING:
    from spatialdata import SpatialData


@accepts_lazy
def spatialdenet(
    adata: AnnData | SpatialData,
    condition_key: str,
    *,
    reference: str | int | bool | None,
    subject_key: str,
    library_key: str,
    covariates: str | Sequence[str] = (),
    design: str | None = None,
    time_key: str | None = None,
    split_by: str | None = None,
    by_region: str | bool = False,
    log2fc_threshold: float = 0.0,
    family: Family = "negative_binomial",
    layer: str | None = None,
    size_factor_key: str | None = None,
    correct_composition: bool = True,
    variant: Variant = "default",
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    network_key: str | None = None,
    table_key: str | None = None,
    key_added: str = "spatialdenet",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> None:
    """Find genes that differ between conditions within alike tissue, in sections that cannot be aligned.

    Each gene gets a two-part count model with a random field on the tissue network, which takes up differences in the
    regions that the sections happen to contain. Subjects are the replicates.

    Parameters
    ----------
    adata
        Raw counts of all genes, or intensities, with coordinates in ``obsm``.
    condition_key
        Column of ``obs`` with two or more conditions.
    reference
        The condition that each other one is compared with. ``None`` makes a numeric condition, such as a dose,
        continuous: ``log2fc`` is then the change for each unit.
    subject_key
        Column of ``obs`` that names the biological replicate: the animal or patient. A subject may have several
        sections, and may appear in several conditions.
    library_key
        Column of ``obs`` that names the section. It may be the same as ``subject_key``.
    covariates
        Columns of ``obs`` to adjust for: of subjects or sections (sex, age, batch) or of cells (type, area). A key of
        ``obsm``, such as that of deconvolved proportions, gives all its columns.
    design
        A formula of columns of ``obs``, such as ``"~ batch + genotype * treatment"``. The condition's effect is
        averaged over what it is crossed with; :func:`~scspatialde.tl.contrast` tests the rest.
    time_key
        Column of ``obs`` with times, as labels or numbers. Gives the effect at each time, whether it differs among
        them, and whether anything changes with time.
    split_by
        Column of ``obs``, such as a cell type, whose levels are tested apart, on one network of all cells.
    by_region
        Column of ``obs`` with regions, or ``True`` for the communities of the network. Adds the effect in each region,
        under the key ``key_added + "_regions"``, a test of whether they differ, and tests of the regions' shares.
    log2fc_threshold
        Test whether the absolute ``log2fc`` is above this, rather than above 0.
    family
        ``"lognormal"`` for intensities (IMC, MIBI, CODEX) and normalised values, with or without zeros.
    layer
        Layer with the counts, if they are not in ``X``.
    size_factor_key
        Column of ``obs``, such as cell area, to use in place of each cell's total count. Intensities have none
        by default.
    correct_composition
        Measure each gene against the typical gene. Turn this off if most genes may change in one direction, and give
        size factors that do not depend on them.
    variant
        ``"published"`` is the paper's model, in which cells are the replicates. Its p-values are far too small
        whenever subjects differ; use it only to reproduce or compare.
    mask_obs
        Cells to use: a boolean array, or the name of such a column of ``obs``. The network still has all cells.
    mask_var
        Genes to report and adjust over. All genes still inform the network, size factors and priors.
    spatial_key
        Key of the coordinates in ``obsm``.
    connectivity_key
        Key of the spatial graph in ``obsp`` to cut the sections along, if it is not squidpy's default.
    network_key
        The ``key_added`` of :func:`~scspatialde.pp.tissue_network`. The network is built if it is absent, and rebuilt
        if the cells have changed.
    table_key
        The table to use, if ``adata`` is a SpatialData object with several.
    key_added
        Key of the results.
    n_jobs
        Number of threads. By default the genes are fitted on the active dask client, or else on all cores, or as many
        as scanpy's setting says. Results do not depend on it.
    rng
        Seed of the trace estimates by which the field's precision is chosen.

    Returns
    -------
    Nothing. Writes the table to ``varm[key_added]``, fields and subjects' expression to further keys of ``varm`` that
    start with it, labels, settings and the fit to ``uns[key_added]``, and the network. Read them with
    :mod:`scspatialde.get`.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=500, n_genes=100)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> best = ssd.get.de_results(adata, "spatialdenet").nsmallest(3, "pval")
    >>> adata.var.loc[best["gene"], "is_de"].tolist()
    [True, True, True]
    """
    started = time.perf_counter()
    adata = read_adata(adata, table_key, spatial_key=spatial_key)
    check_variant(variant)
    check_gene_names(adata)
    read_column(adata, subject_key, "subject_key")  # Refuses None, which only DEGman can take.
    check_threshold(log2fc_threshold)
    published, covariates = variant == "published", read_names(covariates, "covariates")
    if published and (design is not None or reference is None or by_region or log2fc_threshold):
        raise ValueError("The paper has no `design`, continuous condition, `by_region` or `log2fc_threshold`.")
    network_key = DEFAULT_KEYS[variant] if network_key is None else network_key
    _check_keys(adata, key_added, network_key, by_region)
    seed = int(np.random.default_rng(rng).integers(2**32))
    settings = Settings(published, family == "lognormal", correct_composition, resolve_workers(n_jobs), seed)

    chosen_cells, chosen_genes = read_mask(adata.obs, mask_obs, "mask_obs"), read_mask(adata.var, mask_var, "mask_var")
    study = read_study(adata, condition_key, reference, subject_key, split_by, chosen_cells)
    formula = build_formula(condition_key, subject_key, design, covariates, time_key)
    if published and time_key is not None:
        formula.categorical.add(time_key)
    read = partial(
        read_variables,
        *(adata, study, formula),
        condition_key=condition_key,
        continuous=reference is None,
        time_key=time_key,
        section=read_labels(adata, library_key, "library_key").codes,
    )
    variables = read()
    # Components from inside a section that holds two conditions would not be blind to them.
    apart = [] if published else [subject_key, *variables.dividing]
    n_jobs = settings.workers.threads
    tissue = read_tissue(adata, library_key, spatial_key, Reading(layer, study.split.codes, n_jobs), family, apart)
    labelled = variables.study.labelled & (tissue.section.codes >= 0)
    depth = np.ones(adata.n_obs) if settings.lognormal else tissue.counts.totals
    depth = depth if size_factor_key is None else read_size_factors(adata, size_factor_key, labelled)
    usable = labelled & (depth > 0)
    splits, model, rows = _plan(variables, usable, condition_key, time_key)
    if published and covariates:  # The paper's x are of cells, whatever they describe.
        variables = read(all_of_cells=True)
        splits, model, rows = _plan(variables, usable, condition_key, time_key)
    region = read_labels(adata, by_region, "by_region", usable) if isinstance(by_region, str) else None
    n_regions = len(region.names) if region is not None else MAX_COMMUNITIES if by_region else 1
    check_comparisons(len(splits) * n_regions, len(model.questions))
    # Each region may have cells of all the samples of its split.
    n_samples = [len(split.samples) for split in splits] * (1 + n_regions * bool(by_region))
    check_tables(adata.n_vars, len(n_samples) * len(model.questions))
    check_fits(adata.n_vars, n_samples)

    new_obs: dict[str, Labels] = {}
    regions: list[FittedSplit] = []
    region_fields: list[Field] = []
    with threadpool_limits(1):  # The threads are ours, each with its own genes.
        network = fitting_network(adata, network_key, tissue, variant, connectivity_key, n_jobs)
        check_fits(adata.n_vars, n_samples, len(network.nodes))
        cells = Cells(tissue.counts.matrix, depth, tissue.section.codes, tissue.part, network.node, variables.of_cells)
        fitter = Fitter(cells, network, model, settings)
        fitted, fields = fitter.fit_all(splits, rows)
        if split_by is not None and not published:
            around = neighbor_totals(tissue, read_labels(adata, split_by, "split_by").codes, splits, n_jobs)
            fitted = [each._replace(neighbors=totals) for each, totals in zip(fitted, around, strict=True)]
        if by_region:
            if region is None:
                region = new_obs[f"{key_added}_region"] = find_communities(network)
            crossed, parts = cross_with_regions(variables.study, splits, region, split_by is not None)
            if split_by is not None:
                new_obs[regions_key(key_added)] = crossed
            part_rows = sample_table(variables, splits + parts)[2][len(splits) :]
            fitter = Fitter(cells, network, model, settings._replace(in_region=True))
            regions, region_fields = fitter.fit_all(parts, part_rows)
            regions = place_regions(regions, splits, region)
        unit = np.ones(adata.n_vars) if tissue.counts.unit is None else tissue.counts.unit
        fit = StudyFit(model.table, model.subject, fitted, regions, chosen_genes, unit)
        answers = answer(fit, model, Options(published, correct_composition, log2fc_threshold, n_jobs))

    for results, own in zip(answers, (fields, region_fields), strict=True):
        if results is not None:
            results.arrays["field"] = np.hstack(own) / np.float32(LOG2)
    if not published:
        answers[0].arrays["position"], answers[0].info["fit"] = np.arange(adata.n_vars)[:, None], pack_fit(fit)
        answers[0].info["fit_checksum"] = checksum_of(answers[0].tables)
    params = {
        "tool": "spatialdenet",
        "variant": variant,
        "family": family,
        "condition_key": condition_key,
        "subject_key": subject_key,
        "library_key": library_key,
        "split_by": split_by,
        "time_key": time_key,
        "design": design,
        "covariates": np.array(covariates, dtype=object) if covariates else None,
        "cell_covariates": np.array(variables.cell_names, dtype=object) if variables.cell_names else None,
        "region_split_key": [by_region or None, *new_obs][-1],
        "log2fc_threshold": float(log2fc_threshold),
        "layer": layer,
        "size_factor_key": size_factor_key,
        "correct_composition": bool(correct_composition),
        "spatial_key": spatial_key,
        "network_key": network_key,
    }
    left_out = count_left_out(chosen_cells, labelled, usable, splits)
    info = {
        "params": params,
        "cells_left_out": left_out,
        "nodes": network.nodes,
        "network_checksum": network.checksum,
        "n_genes": adata.n_vars,
    }
    write_network(adata, network_key, network)
    for name, labels in new_obs.items():
        adata.obs[name] = pd.Categorical.from_codes(*labels)
    write_answers(adata, key_added, answers, info)
    n_tested = sum(table["pval"].count() for table in answers[0].tables)
    logger.info("Made %d tests in %.1f s. Cells left out: %s.", n_tested, time.perf_counter() - started, left_out)


def _check_keys(adata: AnnData, key: str, network_key: str, by_region: str | bool) -> None:
    check_result_key(adata, key)
    if key == network_key:
        raise ValueError(f"The network is stored under {network_key!r}. Choose another `key_added`.")
    if not isinstance(by_region, str | bool):
        raise TypeError("`by_region` must name a column of `adata.obs`, or be True for the network's communities.")
    if by_region:
        check_result_key(adata, regions_key(key))
        taken = {f"{key}_region", regions_key(key)} & set(adata.obs) - {by_region}
        if taken and key not in adata.uns:
            raise ValueError(f"`obs[{taken.pop()!r}]` would be lost. Drop it, or change `key_added`.")


def _plan(
    variables: Variables, usable: Bools, condition_key: str, time_key: str | None
) -> tuple[list[Split], LinearModel, list[Ints]]:
    """Form the samples, and refuse a design that they cannot answer. Also return each split's rows in the model."""
    splits = make_splits(variables.study, usable)
    check_testable(variables.study, splits, needs_reference=is_categorical(variables.of_samples[condition_key]))
    table, subject, rows = sample_table(variables, splits)
    questions = default_questions(table, variables.formula, condition_key, time_key)
    model = LinearModel(variables.formula, table, subject, questions, time_key)
    model.check(condition_key)
    return splits, model, rows
