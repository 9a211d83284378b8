"""DEGman on two groups of cells, from counts to tests."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compute import blocks, map_genes
from ..counts import MIN_CELLS, sum_by
from ..subjects.rates import Rates, working_effects
from ..subjects.regression import Design
from ..types import Bools, Floats
from .change import CHANGES, change_scores, name_changes
from .depth import Depths, keep_probabilities, measure_depths
from .genes import Genes, default_genes, histogram_distances, no_genes, published_genes
from .histograms import Cells, bin_values, by_level, count_cells, n_bins, top_levels
from .subjects import SubjectTests, sample_spreads, subject_tests
from .sums import Sums, sum_samples

#: Enough blocks to keep threads busy. Each costs a search in every row of a CSR matrix.
MIN_BLOCKS = 8
#: Genes times samples times bins in a block: this many for each cell, within these bounds.
BLOCK_BINS_PER_CELL, BLOCK_BINS = 50, (2**15, 2**23)
#: A part of the subject-level test counts towards the kind of change below this p.
PART_P = 0.05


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
    n_jobs: int


class Analysis(NamedTuple):
    """One row a gene, unless said otherwise."""

    expressed: Bools
    genes: Genes
    subjects: SubjectTests | None
    #: The natural log of the fold change.
    effect: Floats
    change: NDArray[np.int8]
    histogram_distance: Floats
    #: By the two groups: raw counts per cell, and the share of cells with any.
    mean: Floats
    detection: Floats
    #: By the two groups by levels, after thinning.
    levels: np.ndarray
    #: For each of the two groups: the share of its depth that thinning left.
    kept: Floats


def analyse(cells: Cells, depth: Floats, design: Design, chosen: Bools, settings: Settings, label: str) -> Analysis:
    """Compare the design's two groups in the ``chosen`` genes. All genes inform the depths and the priors."""
    sums, group, member = (
        sum_samples(cells.matrix, cells.rows, cells.sample, cells.log_base),
        design.group[cells.sample],
        design.member,
    )
    depths = _depths(cells, depth, design, sums, settings)
    depth, keep = depths.values, keep_probabilities(depths, group)
    expressed = sums.detected.sum(axis=1) >= (1 if settings.published else MIN_CELLS)
    wanted, top = expressed & chosen, int(top_levels(sums.largest.max(), cells.log_base))

    n_genes, n_cells = len(chosen), np.bincount(group)
    genes, distance = no_genes(n_genes), np.empty(n_genes)
    levels = np.zeros((n_genes, 2, top + 1), dtype=np.min_scalar_type(n_cells.max()))
    scores = np.empty((n_genes, len(CHANGES)))
    spreads = np.empty((2, n_genes * settings.by_subject, len(member)))

    def work(block: slice) -> None:
        found = count_cells(
            cells, block, design.group, keep, int(top_levels(sums.largest[block].max(), cells.log_base))
        )
        fine = np.stack([found.cells[:, design.group == side].sum(axis=1, dtype=np.int64) for side in (0, 1)], axis=1)
        coarse, pooled_sums = by_level(fine), found.sums.sum(axis=1)
        values, out = bin_values(fine.sum(axis=1), pooled_sums), Genes._make(column[block] for column in genes)
        levels[block, :, : coarse.shape[2]], distance[block] = coarse, histogram_distances(coarse)
        scores[block] = change_scores(fine, values, coarse, wanted[block])
        seeds = cells.gene_seeds[block]
        if settings.published:
            far = wanted[block] & (distance[block] >= settings.min_distance)
            published_genes(coarse, far, settings.n_permutations, seeds, out)
            return
        most = 0 if settings.by_subject else settings.n_permutations
        default_genes(
            coarse, by_level(pooled_sums), fine, bin_values(fine, found.sums), wanted[block], most, seeds, out
        )
        if settings.by_subject:
            spreads[:, block] = sample_spreads(found.cells, values, design.group, expressed[block])

    size = np.clip(BLOCK_BINS_PER_CELL * len(group), *BLOCK_BINS) // (len(member) * n_bins(top))
    map_genes(work, blocks(n_genes, int(np.clip(size, 1, math.ceil(n_genes / MIN_BLOCKS)))), settings.n_jobs, label)

    counts, exposure = sums.counts @ member, sum_by(group, depth)
    subjects, level_counts, shape_counts = None, np.ones(n_genes, dtype=bool), np.ones(n_genes, dtype=bool)
    if settings.by_subject and expressed.any():
        correct = settings.match_depth and settings.correct_composition
        subjects = subject_tests(
            sums, (spreads[0], spreads[1]), depth, cells.sample, design, expressed, correct_composition=correct
        )
        level_p, spread_p = subjects.level.pval[:, 0], np.nan_to_num(subjects.spread.pval[:, 0], nan=1)
        level_counts, shape_counts = level_p <= np.maximum(spread_p, PART_P), spread_p <= np.maximum(level_p, PART_P)
        effect, genes = subjects.level.estimate[:, 0], genes._replace(pval=np.where(wanted, subjects.pval, np.nan))
    else:
        rates = Rates(counts, np.broadcast_to(exposure, counts.shape), np.zeros_like(counts), np.ones_like(counts))
        effect = np.diff(working_effects(rates, np.arange(2), 0.0)[0])[:, 0]

    change = name_changes(scores, level_counts, shape_counts)
    mean, detection, kept = counts / n_cells, sums.detected @ member / n_cells, sum_by(group, keep * depth) / exposure
    return Analysis(expressed, genes, subjects, effect, change, distance, mean, detection, levels, kept)


def _depths(cells: Cells, given: Floats, design: Design, sums: Sums, settings: Settings) -> Depths:
    if not settings.match_depth:
        return Depths(np.ones(len(given)), np.zeros(2))
    if not settings.correct_composition:
        return Depths(given, np.full(2, 0.0 if settings.own_depths else 1.0))
    group, counts, squares = design.group[cells.sample], sums.counts @ design.member, sums.squares @ design.member
    return measure_depths(cells.matrix, cells.rows, group, counts, squares, given if settings.own_depths else None)
