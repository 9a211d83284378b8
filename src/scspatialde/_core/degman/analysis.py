"""DEGman on two groups of cells, from counts to tests."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cluster import Workers, spread_genes
from ..compute import blocks
from ..counts import MIN_CELLS, sum_by
from ..subjects.rates import Rates, working_effects
from ..subjects.regression import Design
from ..types import Bools, Floats, Ints
from .change import CHANGES, change_scores, name_changes
from .depth import Depths, allow_for_mismatch, keep_probabilities, measure_depths
from .genes import Genes, default_genes, histogram_distances, no_genes, published_genes
from .histograms import Cells, Histograms, bin_values, by_level, count_cells, n_bins, top_levels
from .subjects import SubjectTests, sample_spreads, subject_tests
from .sums import Sums, sum_samples

#: Enough blocks to keep threads busy. Each costs a search in every row of a CSR matrix.
MIN_BLOCKS = 8
#: Genes times samples times bins in a block: this many for each cell, within these bounds.
BLOCK_BINS_PER_CELL, BLOCK_BINS = 50, (2**15, 2**23)


class Settings(NamedTuple):
    """The user's choices."""

    published: bool
    by_subject: bool
    match_depth: bool
    correct_composition: bool
    #: Whether the depths that come with the cells are the user's size factors, and not totals.
    own_depths: bool
    #: The published variant tests no gene whose histograms are closer than this.
    min_distance: float
    n_permutations: int
    workers: Workers


class Shapes(NamedTuple):
    """What the histograms say. One row a gene."""

    genes: Genes
    #: By the two groups by levels, after thinning.
    levels: np.ndarray
    histogram_distance: Floats
    #: By kinds of change.
    scores: Floats
    #: Spreads, and their variances: each genes by samples. Without subjects, there are no samples.
    spreads: Floats


class Analysis(NamedTuple):
    """One row a gene, unless said otherwise."""

    expressed: Bools
    shapes: Shapes
    subjects: SubjectTests | None
    pval: Floats
    #: The natural log of the fold change.
    effect: Floats
    change: NDArray[np.int8]
    #: By the two groups: raw counts per cell, and the share of cells with any.
    mean: Floats
    detection: Floats
    #: For each of the two groups: the share of its depth that thinning left.
    kept: Floats


def analyse(cells: Cells, given: Floats, design: Design, chosen: Bools, settings: Settings, label: str) -> Analysis:
    """Compare the design's two groups in the ``chosen`` genes. All genes inform the depths and the priors.

    ``given`` has each cell's total or size factor.
    """
    group = design.group[cells.sample]
    sums = sum_samples(cells.matrix, cells.rows, cells.sample, cells.log_base, settings.workers.threads)
    depths = _depths(cells, given, design, sums, settings)
    keep = keep_probabilities(depths, cells.sample, design.group)
    expressed = sums.detected.sum(axis=1) >= (1 if settings.published else MIN_CELLS)
    top = top_levels(sums.largest, cells.log_base)
    shapes = _compare_histograms(cells, design.group, keep, top, expressed, expressed & chosen, settings, label)

    counts, exposure, n_cells = sums.counts @ design.member, sum_by(group, depths.values), np.bincount(group)
    if settings.by_subject and expressed.any():
        correct = settings.match_depth and settings.correct_composition
        subjects = subject_tests(sums, shapes.spreads, depths.values, cells.sample, design, expressed, correct)
        pval, effect = np.where(chosen, subjects.pval, np.nan), subjects.level.estimate[:, 0]
        change = name_changes(shapes.scores, *subjects.borne_out)
    else:
        rates = Rates(counts, np.broadcast_to(exposure, counts.shape), np.zeros_like(counts), np.ones_like(counts))
        subjects, pval = None, allow_for_mismatch(shapes.genes.pval, depths, keep, group)
        effect = np.diff(working_effects(rates, np.arange(2), 0.0)[0])[:, 0]
        change = name_changes(shapes.scores, expressed, expressed)
    mean, detection = counts / n_cells, sums.detected @ design.member / n_cells
    kept = sum_by(group, keep * depths.values) / exposure
    return Analysis(expressed, shapes, subjects, pval, effect, change, mean, detection, kept)


def _compare_histograms(
    cells: Cells, group: Ints, keep: Floats, top: Ints, expressed: Bools, wanted: Bools, settings: Settings, label: str
) -> Shapes:
    """Count, fit and permute, a block of genes at a time. ``group`` has a value a sample, and ``top`` one a gene."""
    n_genes = len(top)
    shapes = Shapes(
        genes=no_genes(n_genes),
        levels=np.zeros((n_genes, 2, top.max() + 1), dtype=np.min_scalar_type(len(keep))),
        histogram_distance=np.empty(n_genes),
        scores=np.empty((n_genes, len(CHANGES))),
        spreads=np.empty((2, n_genes, len(group) * settings.by_subject)),
    )

    def count(genes: slice) -> _Block:
        found = count_cells(cells, genes, group, keep, int(top[genes].max()))
        return _Block(found, expressed[genes], wanted[genes], cells.gene_seeds[genes])

    size = np.clip(BLOCK_BINS_PER_CELL * len(keep), *BLOCK_BINS) // (len(group) * n_bins(int(top.max())))
    parts = blocks(n_genes, int(np.clip(size, 1, math.ceil(n_genes / max(MIN_BLOCKS, settings.workers.slots)))))
    # A client cannot be sent to its workers.
    work = partial(_compare_block, group=group, settings=settings._replace(workers=Workers(1)))
    for genes, found in spread_genes(work, count, parts, settings.workers, label):
        for name in Genes._fields:
            getattr(shapes.genes, name)[genes] = getattr(found.genes, name)
        shapes.levels[genes, :, : found.levels.shape[2]], shapes.spreads[:, genes] = found.levels, found.spreads
        shapes.histogram_distance[genes], shapes.scores[genes] = found.histogram_distance, found.scores
    return shapes


class _Block(NamedTuple):
    histograms: Histograms
    expressed: Bools
    wanted: Bools
    seeds: NDArray[np.uint64]


def _compare_block(block: _Block, group: Ints, settings: Settings) -> Shapes:
    found, expressed, wanted, seeds = block
    fine = np.stack([found.cells[:, group == side].sum(axis=1, dtype=np.int64) for side in (0, 1)], axis=1)
    levels, pooled, pooled_sums = by_level(fine), fine.sum(axis=1), found.sums.sum(axis=1)
    values, distance = bin_values(pooled, pooled_sums), histogram_distances(levels)
    genes, most = no_genes(len(seeds)), 0 if settings.by_subject else settings.n_permutations
    if settings.published:
        published_genes(levels, wanted & (distance >= settings.min_distance), most, seeds, genes)
    else:
        default_genes(levels, by_level(pooled_sums), fine, bin_values(fine, found.sums), wanted, most, seeds, genes)
    spreads = np.empty((2, len(seeds), 0))
    if settings.by_subject:
        spreads = np.asarray(sample_spreads(found.cells, pooled, values, group, expressed))
    return Shapes(genes, levels, distance, change_scores(fine, pooled, values, levels, wanted), spreads)


def _depths(cells: Cells, given: Floats, design: Design, sums: Sums, settings: Settings) -> Depths:
    if not settings.match_depth:
        return Depths(np.ones(len(given)), np.zeros(2))
    if not settings.correct_composition:
        return Depths(given, np.full(2, 0.0 if settings.own_depths else 1.0))
    group, counts, squares = design.group[cells.sample], sums.counts @ design.member, sums.squares @ design.member
    size_factors = given if settings.own_depths else None
    return measure_depths(cells.matrix, cells.rows, group, counts, squares, size_factors, settings.workers.threads)
