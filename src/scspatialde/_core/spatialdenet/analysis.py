"""SpatialDENet's first stage on one set of cells, from counts to each sample's effects."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..cluster import Workers
from ..counts import composition_factors, group_sums, sum_by
from ..network.coarsening import network_of
from ..tiles import Matrix
from ..types import Floats, Ints
from .covariates import cluster_cells, whiten
from .evidence import Fitted, log_rates
from .fit import Field, fit_genes
from .knots import place_knots
from .variants import default_model, published_model


class Cells(NamedTuple):
    """All cells of the study, with a value or a row for each."""

    counts: Matrix
    depth: Floats
    section: Ints
    #: What was cut into nodes: a section, or one sample's part of it.
    part: Ints
    node: Ints
    #: May have no columns.
    covariates: Floats


class Settings(NamedTuple):
    """The user's choices."""

    published: bool
    lognormal: bool
    correct_composition: bool
    workers: Workers
    seed: int
    #: Whether the cells are those of one region.
    in_region: bool = False


def fit_samples(
    cells: Cells, rows: Ints, sample: Ints, links: csr_array, features: Floats, settings: Settings, label: str
) -> tuple[Fitted, Field]:
    """Fit the default model to the cells in ``rows``, each of which has a ``sample``."""
    node = cells.node[rows]
    merged, features, links = network_of(
        node, sample, np.bincount(cells.node[cells.node >= 0]), features, links, realign=settings.in_region
    )
    depth = _size_factors(cells, rows, sample, settings)
    fitted, field = _fit(cells, rows, merged[node], sample, depth, links, features, settings, label)
    return fitted, field[:, merged]


def fit_published(
    cells: Cells,
    rows: Ints,
    sample: Ints,
    group: Ints,
    links: csr_array,
    features: Floats,
    settings: Settings,
    label: str,
) -> tuple[Fitted, Field, Floats]:
    """Fit the paper's model, which has intercepts for each sample's ``group``. Also return the samples' log rates."""
    depth = _size_factors(cells, rows, np.unique(cells.section[rows], return_inverse=True)[1], settings)
    fitted, field = _fit(cells, rows, cells.node[rows], group[sample], depth, links, features, settings, label)
    return fitted, field, log_rates(_sums(cells, rows, sample, settings).T, sum_by(sample, depth))


def _fit(
    cells: Cells,
    rows: Ints,
    node: Ints,
    unit: Ints,
    depth: Floats,
    links: csr_array,
    features: Floats,
    settings: Settings,
    label: str,
) -> tuple[Fitted, Field]:
    covariates, rng = cells.covariates[rows], np.random.default_rng(settings.seed)
    patches, spread = place_knots(rows, node, unit, np.log(depth), whiten(covariates), cluster_cells(covariates))
    if settings.published:
        model = published_model(patches, links, settings.lognormal, rng)
    else:
        model = default_model(patches, links, features, settings.lognormal, rng)
    fits, field = fit_genes(cells.counts, spread, model, settings.workers, label)

    n_cells, shares = np.bincount(unit).astype(np.float64), np.zeros((len(features), model.n_samples))
    np.add.at(shares, (patches.node, patches.sample), patches.cells.sum(axis=1) / n_cells[patches.sample])
    return Fitted(
        fits, n_cells, sum_by(unit, depth), shares, features, _resolution(cells, rows), settings.lognormal
    ), field


def _resolution(cells: Cells, rows: Ints) -> float:
    """Return how many nodes the parts of sections that hold these cells were cut into, on average."""
    part_of_node = np.zeros(cells.node.max() + 1, dtype=np.int64)
    part_of_node[cells.node[cells.node >= 0]] = cells.part[cells.node >= 0]
    return float(np.bincount(part_of_node)[np.unique(part_of_node[np.bincount(cells.node[rows]).nonzero()])].mean())


def _size_factors(cells: Cells, rows: Ints, group: Ints, settings: Settings) -> Floats:
    """Depths with a geometric mean of 1, corrected for the composition of each group of cells."""
    depth = cells.depth[rows]
    if settings.correct_composition:
        depth = depth * composition_factors(_sums(cells, rows, group, settings), sum_by(group, depth))[group]
    return depth / np.exp(np.log(depth).mean())


def _sums(cells: Cells, rows: Ints, group: Ints, settings: Settings) -> Floats:
    return group_sums(cells.counts, group, int(group.max()) + 1, settings.workers.threads, rows)
