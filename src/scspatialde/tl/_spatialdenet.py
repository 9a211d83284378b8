import time

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from .._core.spatialdenet.analysis import Cells, Settings, analyse
from .._data.counts import check_gene_names, read_size_factors
from .._data.design import check_testable, count_left_out, list_comparisons, make_splits, read_study
from .._data.labels import read_column, read_mask
from .._data.network import read_tissue, write_network
from .._data.options import Variant, check_adata, check_variant, logger, resolve_n_jobs
from .._data.results import check_result_key, write_results
from ..pp._tissue_network import DEFAULT_KEYS, fitting_network
from ._spatialdenet_table import collect


def spatialdenet(
    adata: AnnData,
    condition_key: str,
    *,
    reference: str | int | bool,
    subject_key: str,
    library_key: str,
    split_by: str | None = None,
    layer: str | None = None,
    size_factor_key: str | None = None,
    correct_composition: bool = True,
    variant: Variant = "default",
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    spatial_key: str = "spatial",
    connectivity_key: str | None = None,
    network_key: str | None = None,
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
        Raw counts of all genes, with coordinates in ``obsm``.
    condition_key
        Column of ``obs`` with two or more conditions.
    reference
        The condition that each other one is compared with.
    subject_key
        Column of ``obs`` that names the biological replicate: the animal or patient. A subject may have several
        sections, and may appear in several conditions.
    library_key
        Column of ``obs`` that names the section. It may be the same as ``subject_key``.
    split_by
        Column of ``obs``, such as a cell type, whose levels are tested apart, on one network of all cells.
    layer
        Layer with the counts, if they are not in ``X``.
    size_factor_key
        Column of ``obs``, such as cell area, to use in place of each cell's total count.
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
    key_added
        Key of the results.
    n_jobs
        Number of threads; by default all cores. Results do not depend on it.
    rng
        Seed of the trace estimates by which the field's precision is chosen.

    Returns
    -------
    Nothing. Writes the table to ``varm[key_added]``, fields and subjects' expression to further keys of ``varm`` that
    start with it, labels and settings to ``uns[key_added]``, and the network. Read them with :mod:`scspatialde.get`.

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
    check_adata(adata)
    check_variant(variant)
    check_gene_names(adata)
    read_column(adata, subject_key, "subject_key")  # Refuses None, which only DEGman can take.
    check_result_key(adata, key_added)
    network_key = DEFAULT_KEYS[variant] if network_key is None else network_key
    if key_added == network_key:
        raise ValueError(f"The network is stored under {network_key!r}. Choose another `key_added`.")
    seed = int(np.random.default_rng(rng).integers(2**32))
    settings = Settings(variant == "published", correct_composition, resolve_n_jobs(n_jobs), seed)

    chosen_cells, chosen_genes = read_mask(adata.obs, mask_obs, "mask_obs"), read_mask(adata.var, mask_var, "mask_var")
    study = read_study(adata, condition_key, reference, subject_key, split_by, chosen_cells)
    # Components from inside a section that holds two conditions would not be blind to them.
    apart = [] if settings.published else [subject_key, condition_key]
    tissue = read_tissue(adata, library_key, spatial_key, layer, apart)
    labelled = study.labelled & (tissue.section.codes >= 0)
    depth = tissue.counts.totals if size_factor_key is None else read_size_factors(adata, size_factor_key, labelled)
    usable = labelled & (depth > 0)
    splits = make_splits(study, usable)
    check_testable(study, splits)
    left_out = count_left_out(chosen_cells, labelled, usable, splits)

    analyses = {}
    with threadpool_limits(1):  # The threads are ours, each with its own genes.
        network = fitting_network(adata, network_key, tissue, variant, connectivity_key)
        for split in splits:
            if split.compared:
                sample = split.sample_of_all(adata.n_obs)
                cells = Cells(tissue.counts.matrix, depth, tissue.section.codes, network.node, sample)
                analyses[split.name] = analyse(
                    cells, split.design, network.links, network.features, settings, split.name
                )
    results = collect(splits, list_comparisons(study, splits), analyses, chosen_genes)

    params = {
        "tool": "spatialdenet",
        "variant": variant,
        "condition_key": condition_key,
        "subject_key": subject_key,
        "library_key": library_key,
        "split_by": split_by,
        "layer": layer,
        "size_factor_key": size_factor_key,
        "correct_composition": bool(correct_composition),
        "spatial_key": spatial_key,
        "network_key": network_key,
    }
    info = {
        "params": params,
        "cells_left_out": left_out,
        "nodes": network.nodes,
        "network_checksum": network.checksum,
        "n_genes": adata.n_vars,
    }
    write_network(adata, network_key, network)
    write_results(adata, key_added, results, info)
    n_tested = pd.concat(results.tables)["pval"].count()
    logger.info("Made %d tests in %.1f s. Cells left out: %s.", n_tested, time.perf_counter() - started, left_out)
