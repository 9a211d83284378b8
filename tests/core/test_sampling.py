import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

from scspatialde._core import tiles
from scspatialde._core.degman.permutation import _largest_in_order, tail_probability
from scspatialde._core.degman.sampling import hypergeometric, log_factorial, shuffle, thin

SEEDS = np.random.default_rng(0).integers(2**64, size=20_000, dtype=np.uint64)


def assert_drawn_from(draws, law):
    edges = np.unique(law.ppf(np.r_[0.002, np.linspace(0.02, 0.98, 25), 0.998]))
    edges = edges[law.cdf(edges) < 1 - 1e-4]
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    assert stats.chisquare(observed, len(draws) * np.diff([0, *law.cdf(edges), 1])).pvalue > 1e-3


@pytest.mark.parametrize(
    ("good", "bad", "drawn"),
    [(3, 147, 75), (16, 2, 9), (17, 1, 9), (40, 110, 75), (500, 20, 3), (20, 10**6, 10**4), (10**6, 10**7, 4 * 10**6)],
)
def test_hypergeometric(good, bad, drawn):
    draws = [hypergeometric(good, bad, drawn, seed)[0] for seed in SEEDS]
    assert_drawn_from(draws, stats.hypergeom(good + bad, good, drawn))


@pytest.mark.parametrize(("count", "keep"), [(1, 0.3), (2, 0.99), (7, 0.5), (90, 0.1), (90, 0.8), (50_000, 0.4)])
def test_thinning(count, keep):
    assert_drawn_from([thin(float(count), keep, seed) for seed in SEEDS], stats.binom(count, keep))


def test_shuffles_have_the_multivariate_hypergeometric_covariance():
    pooled, draws = np.array([60, 0, 5, 25, 10]), np.empty((len(SEEDS), 5), dtype=np.int64)
    for seed, row in zip(SEEDS, draws, strict=True):
        shuffle(pooled, 100, 30, row, seed)
    law = stats.multivariate_hypergeom(pooled, 30)
    np.testing.assert_allclose(draws.mean(axis=0), law.mean(), atol=0.05)
    np.testing.assert_allclose(np.cov(draws.T), law.cov(), atol=0.15)


@given(st.integers(0, 10**7))
def test_log_factorial(n):
    assert log_factorial(n) == pytest.approx(special.gammaln(n + 1), abs=1e-9, rel=1e-12)


@pytest.mark.parametrize("law", [stats.expon(), stats.chi2(5), stats.genpareto(0.2)])
def test_the_extrapolated_tail_is_about_right(law):
    rng = np.random.default_rng(0)
    found = [tail_probability(law.rvs(2000, random_state=rng), law.isf(1e-5)) for _ in range(100)]
    assert 0.5e-5 < np.median(found) < 5e-5


@given(st.integers(0, 999), st.sampled_from([np.array, sparse.csr_array, sparse.csc_array]), st.integers(1, 60))
def test_tiles_hold_each_chosen_entry_once(seed, kind, tile_size):
    rng = np.random.default_rng(seed)
    dense, cells = rng.poisson(0.7, (30, 12)).astype(np.uint16), np.unique(rng.integers(30, size=rng.integers(1, 60)))
    genes = slice(first := int(rng.integers(12)), int(rng.integers(first + 1, 13)))
    found = np.zeros_like(dense[cells, genes], dtype=float)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "TILE_ENTRIES", tile_size)
        for tile in tiles.tiles(kind(dense), cells, genes):
            np.add.at(found, (tile.cell, tile.gene), tile.value)
    np.testing.assert_array_equal(found, dense[cells, genes])


@given(st.lists(st.integers(-9, 9), min_size=5), st.integers(1, 5))
def test_the_largest_values_are_those_that_sorting_finds(values, n):
    assert _largest_in_order(np.array(values, dtype=float), n).tolist() == sorted(values)[-n:]
