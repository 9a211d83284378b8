"""The test with subjects as the replicates: each sample's level and spread, through the shared subject-level stage.

Relabelling whole subjects would be exact, but at 4 v 4 its smallest p is 1/35. Borrowing the variance between subjects
from all genes has no such floor.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compute import in_place, kernel
from ..counts import sum_by
from ..enrichment import residuals
from ..pvalues import cauchy_combination
from ..subjects.composition import TYPICAL_VARIANCE
from ..subjects.groups import replicated_groups
from ..subjects.inference import Contrasts, compare_subjects, expand, no_contrasts
from ..subjects.rates import Rates, compare_rates, excess_variance, limit_evidence, working_effects
from ..subjects.regression import Design
from ..types import Bools, Floats, Ints
from .laws import NB, digamma, fit_law
from .sums import Sums

#: Of the level and the spread.
CAUCHY_WEIGHTS = np.array([0.75, 0.25])
#: A part counts towards the kind of change below this p.
PART_P = 0.05
#: Spread is tested if each group is expected to have this many cells with a count above 1.
MIN_EVENTS = 10
#: The variance of a sample that says nothing about spread.
UNINFORMED = 1e4
#: Spread is scored at a dispersion of at least this, so that a few large counts do not decide it.
MIN_SCORING_DISPERSION = 0.05


class SubjectTests(NamedTuple):
    """The contrasts have one column, and NaN for genes that were not tested."""

    level: Contrasts
    spread: Contrasts
    pval: Floats
    replicated: bool
    #: What the design leaves of the levels, from which enrichment learns which genes vary together.
    residuals: Floats

    @property
    def borne_out(self) -> tuple[Bools, Bools]:
        """For each gene, whether the replicates show a change of level, and one of shape. At least one is true."""
        level, spread = self.level.pval[:, 0], np.nan_to_num(self.spread.pval[:, 0], nan=1)
        return level <= np.maximum(spread, PART_P), spread <= np.maximum(level, PART_P)


def sample_spreads(
    cells: np.ndarray, pooled: Ints, values: Floats, group: Ints, chosen: Bools
) -> tuple[Floats, Floats]:
    """Return each sample's spread and its sampling variance, genes by samples; NaN where there is too little to go on.

    The spread is one scoring step from the gene's NB dispersion, at the sample's own mean, in units of
    ``log(1 + dispersion)``. Any change of shape that is not one of the mean moves it: more zeros, a second mode.
    """
    n = cells[0].sum(axis=1, dtype=np.float64)
    events = (pooled * (values > 1)).sum(axis=1) * np.bincount(group, n).min() / n.sum()
    spread, variance = np.full((2, *cells.shape[:2]), np.nan)
    _score_spreads(cells, values, pooled, n, np.flatnonzero(chosen & (events >= MIN_EVENTS)), spread, variance)
    return spread, variance


@kernel
def _score_spreads(
    cells: np.ndarray, values: Floats, pooled: Ints, n: Floats, genes: Ints, spread: Floats, variance: Floats
) -> None:
    """Fill the last two arrays. Written as loops, since numba is slow to compile expressions of arrays."""
    mu, concave, sensitivity = np.zeros(len(n)), np.zeros(pooled.shape[1]), np.zeros(len(n))
    for gene in genes:
        counts, occupied, mean_square = values[gene], np.flatnonzero(pooled[gene]), 0.0
        for sample in range(len(n)):
            total = 0.0
            for place in occupied:
                total += cells[gene, sample, place] * counts[place]
            mu[sample] = total / n[sample]
            mean_square += total * mu[sample]
        overall = fit_law(counts, pooled[gene], NB, 0.5, 0.01)
        between = mean_square / n.sum() / overall.mu**2
        dispersion = max((1 + overall.dispersion) / between - 1, MIN_SCORING_DISPERSION)
        size = 1 / dispersion
        for place in occupied:
            concave[place] = digamma(counts[place] + size) - digamma(size)

        scatter = weight = 0.0
        for sample in range(len(n)):
            gap, squares = _influence(cells[gene, sample], counts, concave, occupied, n[sample], mu[sample], size)
            sensitivity[sample] = (mu[sample] / (size + mu[sample])) ** 2 / 2
            spread[gene, sample] = gap / sensitivity[sample] / (1 + dispersion) if mu[sample] > 0 else 0.0
            scatter += squares
            weight += n[sample] * sensitivity[sample]
        # Variances are the pooled one, shared out by sensitivity. A sample's own would rise and fall with its spread.
        for sample in range(len(n)):
            precision = n[sample] * sensitivity[sample] * (1 + dispersion) ** 2 * weight / max(scatter, 1e-12)
            variance[gene, sample] = 1 / (precision + 1 / UNINFORMED)


@in_place
def _influence(
    cells: np.ndarray, counts: Floats, concave: Floats, occupied: Ints, n: float, mu: float, size: float
) -> tuple[float, float]:
    """Return a sample's mean score for the dispersion, and its cells' sum of squares about their mean."""
    total = squares = slopes = 0.0
    offset = math.log1p(mu / size)
    for place in occupied:
        slope = (counts[place] - mu) / (size + mu)
        influence = slope - concave[place] + offset
        total += cells[place] * influence
        squares += cells[place] * influence**2
        slopes += cells[place] * slope**2
    # The second term repays the degree of freedom that the sample's mean took.
    return (total + slopes / (2 * (n - 1))) / n, squares - total**2 / n


def subject_tests(
    sums: Sums, spreads: Floats, depth: Floats, sample: Ints, design: Design, genes: Bools, correct_composition: bool
) -> SubjectTests:
    """Test the chosen ``genes``. ``depth`` and ``sample`` have a value a cell."""
    counts, exposure = sums.counts[genes], sum_by(sample, depth)
    excess = excess_variance(
        sums.squares[genes].sum(axis=1) - counts.sum(axis=1), counts, sum_by(sample, depth**2) / exposure**2
    )
    rates = Rates(counts, np.broadcast_to(exposure, counts.shape), excess, np.ones_like(counts))
    replicated = replicated_groups(working_effects(rates, design.group, TYPICAL_VARIANCE)[1], design)
    # Subjects differ more in genes whose cells differ more.
    covariates = np.log([sums.counts.sum(axis=1)[genes], excess.mean(axis=1) * len(depth) / len(exposure) + 0.2]).T

    def compare(
        effects: Floats, variance: Floats, design: Design, intervals: bool, rows: Bools | slice = slice(None)
    ) -> Contrasts:
        return compare_subjects(
            effects[rows],
            variance[rows],
            design,
            replicated=replicated,
            covariates=covariates[rows],
            correct_composition=correct_composition,
            intervals=intervals,
        )

    level = expand(compare_rates(rates, design, compare), genes, design)
    shaped = genes & ~np.isnan(spreads[0][:, 0])
    spread = no_contrasts(len(genes), design)
    if shaped.any():
        found = expand(
            compare(spreads[0][genes], spreads[1][genes], design, False, shaped[genes]), shaped[genes], design
        )
        spread = expand(limit_evidence(found, rates, design), genes, design)
    pval = cauchy_combination(np.array([level.pval[:, 0], spread.pval[:, 0]]), CAUCHY_WEIGHTS)
    left = residuals(level.effects, design.matrix, design.subject, design.group)
    return SubjectTests(level, spread, pval, bool(replicated.all()), left)
