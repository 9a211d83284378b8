"""SpatialDENet on one set of cells, from counts to tests."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..counts import composition_factors, group_sums, sum_by
from ..network.links import tissue_gap
from ..subjects.regression import Design
from ..types import Floats, Ints
from .evidence import Depths, log_rates
from .fit import Fits, fit_genes
from .inference import Tests, published_tests, subject_tests
from .knots import place_knots
from .variants import default_model, published_model


class Cells(NamedTuple):
    """One value a cell. Those of sample -1 are left out."""

    counts: csr_array
    depth: Floats
    section: Ints
    node: Ints
    sample: Ints


class Settings(NamedTuple):
    """The user's choices."""

    published: bool
    correct_composition: bool
    n_jobs: int
    seed: int


class Analysis(NamedTuple):
    """The fits and tests, and summaries to show beside them."""

    fits: Fits
    tests: Tests
    #: For each contrast.
    gaps: Floats
    #: Genes by conditions: counts per cell, and the share of cells with any.
    mean: Floats
    detection: Floats
    #: Genes by samples: log counts per cell of typical depth, with and without the field.
    adjusted: Floats
    unadjusted: Floats


def analyse(
    cells: Cells, design: Design, links: csr_array, features: Floats, settings: Settings, label: str
) -> Analysis:
    """Fit and test. The design's group 0 is the reference, and its contrast k compares group k + 1."""
    used, condition = cells.sample >= 0, design.group
    sample, n_conditions = cells.sample[used], condition.max() + 1
    depth = _size_factors(cells, settings)
    # The published model has an intercept for each condition, where the default has one for each sample.
    unit = np.where(used, condition[cells.sample], -1) if settings.published else cells.sample
    unit_condition = np.eye(n_conditions) if settings.published else design.member
    depths = Depths(np.bincount(unit[used]).astype(np.float64), sum_by(unit[used], depth[used]))

    patches, spread = place_knots(cells.node, unit, np.log(depth))
    rng = np.random.default_rng(settings.seed)
    model = published_model(patches, links, rng) if settings.published else default_model(patches, links, features, rng)
    fits = fit_genes(cells.counts, spread, model, settings.n_jobs, label)

    shares = np.zeros((len(features), model.n_samples))
    np.add.at(shares, (patches.node, patches.sample), patches.cells.sum(axis=1) / depths.cells[patches.sample])
    reference, *others = (shares @ unit_condition).T
    gaps = np.array([tissue_gap(features, reference, other) for other in others])

    if settings.published:
        own, differences = np.arange(n_conditions), unit_condition[1:] - unit_condition[0]
        tests = published_tests(fits, depths, Design(unit_condition, differences, own, own))
        tests = tests._replace(replicated=~((np.bincount(condition) < 2) @ design.involved))
        sums = group_sums(cells.counts, cells.sample, len(condition)).T
        unadjusted = log_rates(sums, sum_by(sample, depth[used]))
        adjusted = np.full_like(unadjusted, np.nan)
    else:
        n_parts = np.count_nonzero(np.bincount(cells.section[used] * len(condition) + sample))
        nodes_per_section = np.count_nonzero(shares.any(axis=1)) / n_parts
        tests = subject_tests(
            fits,
            depths,
            design,
            gaps,
            nodes_per_section=nodes_per_section,
            correct_composition=settings.correct_composition,
        )
        adjusted, unadjusted = tests.primary.effects, tests.unadjusted.effects
    mean, detection = (x @ unit_condition / (depths.cells @ unit_condition) for x in (fits.counts, fits.detected))
    return Analysis(fits, tests, gaps, mean, detection, adjusted, unadjusted)


def _size_factors(cells: Cells, settings: Settings) -> Floats:
    """Depths with a geometric mean of 1, corrected for the composition of each sample or, as published, section."""
    used = cells.sample >= 0
    depth = np.where(used, cells.depth, 1.0)
    if settings.correct_composition:
        group = cells.sample.copy()
        if settings.published:
            group[used] = np.unique(cells.section[used], return_inverse=True)[1]
        sums = group_sums(cells.counts, group, int(group.max()) + 1)
        factors = composition_factors(sums, sum_by(group[used], depth[used]))
        depth[used] = depth[used] * factors[group[used]]
    return depth / np.exp(np.log(depth[used]).mean())
