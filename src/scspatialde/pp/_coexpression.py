from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from .._core.cluster import Workers, spread_tasks
from .._core.coexpression.builders import MIN_CLUSTER_CELLS, Measure, Method, Settings, Space, build
from .._core.coexpression.cells import Normalize
from .._core.coexpression.wgcna import NetworkType, Output, choose_power, transform
from .._core.types import Floats, Ints
from .._data.cohort import NETWORK_KEY, check_size, make_cohort
from .._data.counts import check_gene_names
from .._data.labels import read_mask
from .._data.lazy import accepts_lazy
from .._data.options import Variant, check_count, logger, read_adata, resolve_workers
from .._data.space import nearest_neighbors
from ._coexpression_cells import Source, choose_bandwidth, read_source
from ._coexpression_options import POWERED, recorded_options, resolve_settings
from ._coexpression_tables import storable, subject_table

if TYPE_CHECKING:
    from spatialdata import SpatialData

#: A correlation over fewer points is mostly chance.
MIN_POINTS = 10
#: What each method correlates, and how to get more of it.
POINTS = {
    "smoothie": ("points with enough neighbours", "Raise `bandwidth`, or lower `min_neighbors`."),
    "wgcna": ("cells", "Lower `min_cells`."),
    "hdwgcna": ("metacells", "Lower `metacell_size`, raise `max_shared`, or use fewer clusters."),
    "spacex": (f"cells in clusters of at least {MIN_CLUSTER_CELLS}", "Use fewer clusters."),
}


@accepts_lazy
def coexpression(
    adata: AnnData | SpatialData,
    *,
    subject_key: str,
    library_key: str,
    method: Method = "smoothie",
    variant: Variant = "default",
    layer: str | None = None,
    normalize: Normalize | None = None,
    target_sum: float | None = None,
    size_factor_key: str | None = None,
    pool_sections: bool | None = None,
    bandwidth: float | None = None,
    min_neighbors: int | None = None,
    grid: bool | None = None,
    correlation: Measure | None = None,
    output: Output | None = None,
    network_type: NetworkType | None = None,
    power: float | None = None,
    cluster_key: str | None = None,
    metacell_space: Space | None = None,
    metacell_size: int | None = None,
    max_shared: int | None = None,
    max_metacells: int | None = None,
    n_factors: int | None = None,
    cluster_networks: bool | None = None,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    min_cells: int = 50,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Build one gene co-expression network for each subject.

    A gene that is constant in a subject has edges of 0 there. An option of another method is refused.

    Parameters
    ----------
    adata
        Cells or spots, with counts, protein intensities or one-hot phenotypes. It is not changed.
    subject_key
        Column of ``obs`` that names the patient or animal.
    library_key
        Column of ``obs`` that names the section; it may be the same. No neighbourhood spans two sections.
    method
        ``"smoothie"`` correlates spatially smoothed values, ``"wgcna"`` single cells, and ``"hdwgcna"`` the means of
        small groups of cells. ``"spacex"`` takes the spatial pattern out of counts, and fits factors to the rest.
    variant
        ``"published"`` takes the BSNMani paper's settings as the defaults, and keeps its builders' flaws.
    layer
        Layer with the values, if they are not in ``X``.
    normalize
        ``"total"`` is log(1 + ``target_sum`` * value / the cell's total), ``"log"`` is log(1 + value), and ``"none"``
        leaves the values alone. By default, ``"total"`` for counts of at least 100 genes; ``"none"`` for phenotypes,
        and for values that are scaled or that scanpy has logged; and otherwise ``"log"``. SpaceX has the depth as its
        offset only with ``"total"``.
    target_sum
        By default the median total of the cohort's cells. Implies ``normalize="total"``.
    size_factor_key
        Column of ``obs``, such as cell volume, to use in place of the totals. Implies ``normalize="total"``.
    pool_sections
        Let differences between a subject's sections count, those of staining and depth included. By default each
        section is centred, unless the values are phenotypes.
    bandwidth
        Smoothie and SpaceX: standard deviation of the Gaussian kernel, in the units of the coordinates. By default
        1.5 and 3 times the cohort's median distance from a cell to its sixth neighbour.
    min_neighbors
        Smoothie: points with fewer cells within three bandwidths are dropped; 10 by default.
    grid
        Smoothie: smooth at the points of a hexagonal grid, not at each cell. Faster for very small bins.
    correlation
        WGCNA and hdWGCNA: ``"pearson"``, the default, or ``"bicor"``, which resists outliers.
    output
        WGCNA and hdWGCNA: ``"correlation"``, the default; its ``"fisher"`` z; ``"adjacency"``; or ``"tom"``, the
        topological overlap.
    network_type
        For adjacency and overlap: ``"unsigned"``, WGCNA's default; ``"signed"``, hdWGCNA's; or ``"hybrid"``.
    power
        For adjacency and overlap. By default the lowest at which the median subject's network is scale-free; if there
        is none, 6, or 12 for signed networks.
    cluster_key
        hdWGCNA and SpaceX: column of ``obs``, such as cell type. Metacells stay within a cluster, and SpaceX returns
        the network that the clusters share.
    metacell_space
        hdWGCNA: where neighbours are found, ``"spatial"``, the default, or ``"pca"``.
    metacell_size
        hdWGCNA: cells in a metacell; 25 by default.
    max_shared
        hdWGCNA: the most cells that two metacells share; by default two fifths of their size.
    max_metacells
        hdWGCNA: the most metacells from one cluster in one section; 1,000 by default.
    n_factors
        SpaceX: the most shared factors, and the most of each cluster's own; 10 by default.
    cluster_networks
        SpaceX: also store each cluster's network in ``obsm``, under the keys in ``uns["coexpression"]["clusters"]``.
        A subject with fewer than 20 cells of a cluster has the shared network there.
    mask_obs
        Cells to use, such as one cell type: a boolean array, or the name of such a column of ``obs``.
    mask_var
        Genes to use. Totals are still taken over all genes.
    min_cells
        Subjects with fewer usable cells are left out.
    spatial_key
        Key of the coordinates in ``obsm``. WGCNA and metacells in PCA need none.
    table_key
        The table to use, if ``adata`` is a SpatialData object with several.
    n_jobs
        Number of threads, each with a subject. By default the networks are built on the active dask client, or else on
        all cores, or ``scanpy.settings.n_jobs`` if that is not 1. Results do not depend on it.
    rng
        Seed of the choice of metacells.

    Returns
    -------
    The cohort, an AnnData of subjects by genes. ``X`` is the mean normalised expression, ``obsm["network"]`` holds the
    networks, and ``obs`` has ``n_cells``, their ``mean_total`` and the columns that are constant within each subject.
    ``uns["coexpression"]`` has the settings in ``"params"``, and what was left out in ``"subjects"`` and
    ``"cells_left_out"``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cells = ssd.datasets.patient_cohort(n_patients=6, n_genes=20)
    >>> cohort = ssd.pp.coexpression(cells, subject_key="patient", library_key="section")
    >>> ssd.get.networks(cohort).shape
    (6, 20, 20)
    >>> cohort.obs.columns.tolist()
    ['patient', 'age', 'relapse', 'score', 'months', 'died', 'true_risk', 'n_cells', 'mean_total']
    """
    arguments = locals()
    options = {name: arguments[name] for name in Settings._field_defaults}
    started = time.perf_counter()
    settings = resolve_settings(method, variant, options)
    adata = read_adata(adata, table_key, spatial_key=spatial_key if settings.uses_space else None)
    check_gene_names(adata)
    check_count(min_cells, "min_cells")
    workers, seed = resolve_workers(n_jobs), int(np.random.default_rng(rng).integers(2**63))
    genes = np.flatnonzero(read_mask(adata.var, mask_var, "mask_var"))
    if len(genes) < 2:
        raise ValueError("A network needs at least 2 genes, and there is 1. Check `mask_var` and earlier filters.")

    keys: dict[str, Any] = {
        "subject_key": subject_key,
        "library_key": library_key,
        "layer": layer,
        "size_factor_key": size_factor_key,
        "spatial_key": spatial_key,
    }
    source, settings = read_source(adata, settings, read_mask(adata.obs, mask_obs, "mask_obs"), workers.threads, **keys)
    sizes = np.array([len(rows) for rows in source.rows])
    subjects = np.flatnonzero(sizes >= min_cells)
    if not len(subjects):
        raise ValueError(
            f"No subject has `min_cells={min_cells}` usable cells; the most is {sizes.max()}. Lower `min_cells`, and "
            f"check that `subject_key` names the patients. Cells left out: {source.cells_left_out}."
        )
    clusters = source.cluster.names if settings.cluster_networks else []
    check_size(len(subjects) * (1 + len(clusters)), len(genes))
    settings = settings._replace(bandwidth=choose_bandwidth(source, subjects, settings, workers.threads))

    with threadpool_limits(1):
        built = _build_all(source, subjects, genes, settings, len(clusters), workers, seed)
        report = _report(source, subjects, built.n_points, method, min_cells)
        kept = report["status"].to_numpy()[subjects] == "kept"
        networks = built.networks if kept.all() else [stack[kept] for stack in built.networks]
        settings, scale_free = _finish(networks, settings)

    subjects = subjects[kept]
    obs = subject_table(adata.obs, [source.rows[each] for each in subjects], report["subject"][subjects].tolist())
    obs["mean_total"] = [source.totals[source.rows[each]].mean() for each in subjects]
    params = {"method": method, "variant": variant, **keys, **recorded_options(settings), "min_cells": int(min_cells)}
    cohort = make_cohort(networks[0], obs, storable(adata.var.iloc[genes]), built.means[kept], params)
    record = cohort.uns["coexpression"]
    record.update(subjects=report, cells_left_out=source.cells_left_out, scale_free=scale_free)
    if clusters:
        names = [f"{NETWORK_KEY}_cluster{number}" for number in range(len(clusters))]
        cohort.obsm.update(zip(names, networks[1:], strict=True))
        record["clusters"] = pd.DataFrame({"cluster": clusters, "network_key": names})
    logger.info("Built %d networks in %.1f s, with %s.", len(subjects), time.perf_counter() - started, params)
    return cohort


class _Stacks(NamedTuple):
    #: The main networks, then each cluster's.
    networks: list[Floats]
    means: Floats
    n_points: Ints


def _build_all(
    source: Source, subjects: Ints, genes: Ints, settings: Settings, n_clusters: int, workers: Workers, seed: int
) -> _Stacks:
    shape = len(subjects), len(genes), len(genes)
    stacks = _Stacks([np.empty(shape) for _ in range(1 + n_clusters)], np.empty(shape[:2]), np.zeros_like(subjects))

    # One seed for all, so that a subject's network does not depend on who else is in the cohort.
    work = partial(build, settings=settings, find_neighbors=nearest_neighbors, seed=seed)
    found = spread_tasks(work, partial(source.cells, genes=genes), subjects.tolist(), workers, "Networks", "subject")
    for slot, built in enumerate(found):
        stacks.means[slot], stacks.n_points[slot] = built.mean, built.n_points
        stacks.networks[0][slot] = built.correlation
        for code, stack in enumerate(stacks.networks[1:]):
            stack[slot] = built.clusters.get(code, built.correlation)
    return stacks


def _report(source: Source, subjects: Ints, n_points: Ints, method: Method, min_cells: int) -> pd.DataFrame:
    """List every subject with its fate, and log those left out."""
    points, remedy = POINTS[method]
    report = pd.DataFrame({"subject": source.subject.names, "n_cells": [len(rows) for rows in source.rows]})
    report = report.assign(n_points=0, status=f"fewer than {min_cells} cells")
    fewest = min(MIN_POINTS, min_cells)
    if (n_points < fewest).all():
        raise ValueError(f"No subject has {fewest} {points}; the most is {n_points.max()}. {remedy}")
    report.loc[subjects, "n_points"] = n_points
    report.loc[subjects, "status"] = np.where(n_points < fewest, f"fewer than {fewest} {points}", "kept")
    for status, names in report[report["status"] != "kept"].groupby("status")["subject"]:
        logger.warning("Left out %d subjects with %s, such as %s.", len(names), status, names.tolist()[:10])
    return report


def _finish(networks: list[Floats], settings: Settings) -> tuple[Settings, bool | None]:
    """Turn correlations into the output, in place. If a power had to be chosen, say whether one was scale-free."""
    scale_free = None
    if settings.output in POWERED and settings.power is None:
        power, scale_free = choose_power(networks[0], settings.network_type, settings.method)
        settings = settings._replace(power=float(power))
    for stack in networks:
        for network in stack:
            network[:] = transform(network, settings.output, settings.network_type, settings.power or 1)
    return settings, scale_free
