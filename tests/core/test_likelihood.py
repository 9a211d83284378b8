import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

from scspatialde._core.spatialdenet.knots import place_knots, sum_genes
from scspatialde._core.spatialdenet.likelihood import activation_part, count_part, gamma_terms

H = 1e-4


def truncated(count, log_mean, log_size):
    """Log-likelihood, scores and information of one cell, from the package."""
    size = np.exp(log_size)
    terms = np.array(count_part(log_mean - log_size, size, 1.0, float(count)))
    terms[[0, 2, 5]] += gamma_terms(np.array([[1.0, count]]), size)
    terms[0] -= special.gammaln(count + 1)
    return terms


@given(st.integers(1, 500), st.floats(-9, 6), st.floats(-4, 5))
def test_count_part_matches_scipy_and_finite_differences(count, log_mean, log_size):
    law = stats.nbinom(np.exp(log_size), special.expit(log_size - log_mean))
    terms = truncated(count, log_mean, log_size)
    assert terms[0] == pytest.approx(law.logpmf(count) - law.logsf(0), rel=1e-6, abs=1e-6)

    by_mean = (truncated(count, log_mean + H, log_size) - truncated(count, log_mean - H, log_size)) / (2 * H)
    by_size = (truncated(count, log_mean, log_size + H) - truncated(count, log_mean, log_size - H)) / (2 * H)
    expected = [by_mean[0], by_size[0], -by_mean[1], -by_size[1], -by_size[2]]
    np.testing.assert_allclose(terms[1:], expected, rtol=1e-5, atol=1e-5)


@given(st.floats(-30, 30), st.integers(0, 20))
def test_activation_part_matches_scipy(logit, detected):
    share = special.expit(logit)
    value = detected * special.log_expit(logit) + (20 - detected) * special.log_expit(-logit)
    expected = value, detected - 20 * share, 20 * share * (1 - share)
    np.testing.assert_allclose(activation_part(logit, 20.0, float(detected)), expected, atol=1e-9)


def knots_of(node, sample, log_depth):
    """Of the cells that have a sample, without covariates."""
    rows = np.flatnonzero(sample >= 0)
    return place_knots(rows, node[rows], sample[rows], log_depth[rows], np.empty((len(rows), 0)), np.zeros_like(rows))


@given(st.integers(0, 1000), st.integers(1, 200), st.sampled_from([1, 2, 3, 1000]), st.floats(0.01, 3))
def test_knots_reproduce_every_cubic_in_log_depth(seed, n_cells, n_depths, spread_of_depth):
    rng = np.random.default_rng(seed)
    log_depth = rng.choice(rng.normal(0, spread_of_depth, n_depths), n_cells)
    node, sample = rng.integers(3, size=n_cells), np.append(0, rng.integers(-1, 2, size=n_cells - 1))
    counts = rng.poisson(1.0, (n_cells, 5)).astype(np.float32)
    patches, spread = knots_of(node, sample, log_depth)
    sums = sum_genes(sparse.csr_array(counts), slice(2, 4), spread, len(patches.node), False)

    cubic, chosen = np.polynomial.Polynomial(rng.normal(size=4)), (node == 1) & (sample == 0)
    at_knots = cubic(patches.log_depth) * ((patches.node == 1) & (patches.sample == 0))[:, None]
    for weights, by_cell in [
        (patches.cells, 1),
        (sums.detected[:, 1], counts[:, 3] > 0),
        (sums.counts[:, 1], counts[:, 3]),
    ]:
        assert (weights * at_knots).sum() == pytest.approx((by_cell * cubic(log_depth))[chosen].sum(), abs=1e-4)
    assert patches.cells.min() > -1e-6


def test_histogram_serves_the_gamma_terms_of_large_counts():
    counts = np.ceil(np.random.default_rng(0).lognormal(5, 2, (3000, 1))).astype(np.float32)
    zeros = np.zeros(len(counts), dtype=int)
    _, spread = knots_of(zeros, zeros, zeros * 1.0)
    histogram = sum_genes(sparse.csr_array(counts), slice(0, 1), spread, 1, False).histogram[0]
    exact = 2 * (special.digamma(counts.astype(float) + 2) - special.digamma(2)).sum()
    assert gamma_terms(histogram, 2.0)[1] == pytest.approx(exact, abs=0.5)
