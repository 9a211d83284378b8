"""The four builders, each from one subject's cells to its correlations."""

from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..counts import members
from ..types import Floats, Ints
from .cells import Cells, Normalize, constant_genes, normalise
from .correlation import Correlation, biweight_scatter, dense_rows, pearson, scatter, slabs, within, without
from .factors import fit_factors
from .metacells import FindNeighbors, averaging_matrix, choose_metacells, principal_components
from .poisson import cell_effects, published_bandwidth
from .smoothie import smooth
from .wgcna import NetworkType, Output

Method = Literal["smoothie", "wgcna", "hdwgcna", "spacex"]
Measure = Literal["pearson", "bicor"]
Space = Literal["spatial", "pca"]

#: SpaceX leaves out smaller clusters.
MIN_CLUSTER_CELLS = 20


class Settings(NamedTuple):
    """The options of :func:`~scspatialde.pp.coexpression`. None is to be found from the data."""

    method: Method
    published: bool
    normalize: Normalize | None = None
    target_sum: float | None = None
    pool_sections: bool = False
    bandwidth: float | None = None
    min_neighbors: int = 10
    grid: bool = False
    correlation: Measure = "pearson"
    output: Output = "correlation"
    network_type: NetworkType = "unsigned"
    power: float | None = None
    cluster_key: str | None = None
    metacell_space: Space = "spatial"
    metacell_size: int = 25
    max_shared: int = 10
    max_metacells: int = 1000
    n_factors: int = 10
    cluster_networks: bool = False

    @property
    def uses_space(self) -> bool:
        """Whether coordinates are needed."""
        return self.method != "wgcna" and self.metacell_space == "spatial"


class Built(NamedTuple):
    """One subject's results."""

    #: Of each gene's normalised values.
    mean: Floats
    #: Constant genes have zeros, on the diagonal too.
    correlation: Floats
    #: The cells, grid points or metacells that were correlated.
    n_points: int
    #: SpaceX's networks of the clusters that are large enough, if asked for.
    clusters: dict[int, Floats]


def build(cells: Cells, settings: Settings, find_neighbors: FindNeighbors, seed: int) -> Built:
    """Run the chosen builder."""
    expression = _normalise(cells.values, cells.depth, settings)
    clusters: dict[int, Floats] = {}
    if settings.method == "smoothie":
        found = _smoothie(cells, expression, settings)
    elif settings.method == "wgcna":
        found = _correlate(expression, _centred_apart(cells, settings), settings)
    elif settings.method == "hdwgcna":
        found = _hdwgcna(cells, expression, settings, find_neighbors, seed)
    else:
        found, clusters = _spacex(cells, settings)
    # Dividing by depth makes a constant gene vary, but only with the depth.
    constant = constant_genes(cells.values)
    for matrix in (found.matrix, *clusters.values()):
        without(matrix, constant)
    return Built(expression.sum(axis=0) / expression.shape[0], found.matrix, found.n_points, clusters)


def _normalise(values: csr_array, depth: Floats, settings: Settings) -> csr_array:
    assert settings.normalize is not None
    return normalise(values, depth, settings.normalize)


def _centred_apart(cells: Cells, settings: Settings) -> Ints:
    """Return the groups of cells that get a centre each: sections, or their staining and depth would link all genes.

    Phenotypes have neither, and what their shares differ by between images is tissue.
    """
    are_phenotypes = settings.normalize == "none" and (cells.values.data == 1).all()
    return np.zeros_like(cells.section) if settings.pool_sections or are_phenotypes else cells.section


def _correlate(values: csr_array, group: Ints, settings: Settings) -> Correlation:
    n_genes, groups = values.shape[1], members(group)
    parts = [values] if len(groups) == 1 else (values[rows] for rows in groups)
    if settings.correlation == "bicor":
        return within(map(biweight_scatter, parts), n_genes)
    return within((scatter(dense_rows(part), n_genes) for part in parts), n_genes)


def _smoothie(cells: Cells, expression: csr_array, settings: Settings) -> Correlation:
    assert settings.bandwidth is not None
    n_genes = expression.shape[1]
    sections = (
        smooth(
            cells.xy[rows],
            expression[rows],
            settings.bandwidth,
            min_neighbors=settings.min_neighbors,
            grid=settings.grid,
            keep_isolated=settings.published,
        )
        for rows in members(cells.section)
    )
    if np.ptp(_centred_apart(cells, settings)):
        return within((scatter(parts, n_genes) for parts in sections), n_genes)
    found = pearson(chain.from_iterable(sections), n_genes)
    # If the rows of zeros are all there is, no point was smoothed.
    return found._replace(n_points=0) if settings.published and not found.matrix.any() else found


def _hdwgcna(
    cells: Cells, expression: csr_array, settings: Settings, find_neighbors: FindNeighbors, seed: int
) -> Correlation:
    groups = members(cells.section * (cells.cluster.max() + 1) + cells.cluster)
    groups = [rows for rows in groups if len(rows) >= 2 * settings.metacell_size]
    if not groups:
        return pearson([], expression.shape[1])
    positions, finder = (cells.xy, find_neighbors) if settings.uses_space else (principal_components(expression), None)
    limits = {
        "size": settings.metacell_size,
        "max_shared": settings.max_shared,
        "max_metacells": settings.max_metacells,
    }
    # Each group starts from the seed, so that the names of sections and clusters do not matter.
    metacells = np.vstack(
        [rows[choose_metacells(positions[rows], finder, np.random.default_rng(seed), **limits)] for rows in groups]
    )
    average = averaging_matrix(metacells, len(positions))
    values = _normalise(average @ cells.values, average @ cells.depth, settings)
    return _correlate(values, _centred_apart(cells, settings)[metacells[:, 0]], settings)


def _spacex(cells: Cells, settings: Settings) -> tuple[Correlation, dict[int, Floats]]:
    n_genes, found = cells.values.shape[1], {}
    for rows in members(cells.cluster):
        if len(rows) >= MIN_CLUSTER_CELLS:
            cluster = cells.take(rows)
            bandwidth = settings.bandwidth or published_bandwidth(cluster)
            effects = cell_effects(cluster, bandwidth, filter_twice=settings.published, pool=settings.pool_sections)
            correlation = pearson((effects[part] for part in slabs(*effects.shape)), n_genes)
            without(correlation.matrix, constant_genes(cluster.values))
            found[int(cluster.cluster[0])] = correlation
    if not found:
        return pearson([], n_genes), {}
    matrices, sizes = (np.array(each) for each in zip(*found.values(), strict=True))
    factors, with_noise = fit_factors(matrices, sizes, settings.n_factors), not settings.published
    clusters = {}
    if settings.cluster_networks:
        for number, code in enumerate(found):
            network = factors.network(number, with_noise=with_noise)
            clusters[code] = without(network, np.diagonal(matrices[number]) == 0)
    return Correlation(factors.network(None, with_noise=with_noise), int(sizes.sum())), clusters
