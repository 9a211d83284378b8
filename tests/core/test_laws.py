import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP
from statsmodels.discrete.discrete_model import NegativeBinomial

from scspatialde._core.degman.laws import NB, POISSON, PRECISE, ROUGH, ZINB, Law, digamma, family_of, fit_law
from scspatialde._core.degman.published import chi_square_tail, goodness_of_fit
from scspatialde._core.degman.statistic import level_probabilities, pool


def draw(seed, n, mu, dispersion, zero_weight):
    rng = np.random.default_rng(seed)
    return rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * mu), n) * (rng.random(n) >= zero_weight)


def fit(counts, family, start=0.5, tolerance=PRECISE):
    cells = np.bincount(counts)
    return fit_law(np.arange(len(cells), dtype=float), cells, family, start, tolerance)


def log_likelihood(counts, mu, dispersion, zero_weight):
    dispersion = max(dispersion, 1e-4)
    mass = stats.nbinom.pmf(counts, 1 / dispersion, 1 / (1 + dispersion * mu))
    return np.log((1 - zero_weight) * mass + zero_weight * (counts == 0) + 1e-300).sum()


@given(st.floats(1e-3, 1e9))
def test_digamma(z):
    assert digamma(z) == pytest.approx(special.digamma(z), abs=1e-8)


@given(st.floats(0, 1000), st.integers(1, 30))
def test_chi_square_tail(x, freedom):
    assert chi_square_tail(x, freedom) == pytest.approx(stats.chi2.sf(x, freedom), rel=1e-9)


@pytest.mark.parametrize(("mu", "dispersion"), [(0.3, 2.0), (3, 0.2), (40, 1.0), (900, 0.05), (5, 12.0)])
def test_nb_matches_statsmodels(mu, dispersion):
    counts = draw(0, 2000, mu, dispersion, 0)
    model = NegativeBinomial(counts, np.ones(len(counts)))
    log_mu, alpha = model.fit([np.log(mu), dispersion], method="newton", disp=False).params
    assert fit(counts, NB) == pytest.approx((np.exp(log_mu), alpha, 0), rel=1e-5)


@pytest.mark.parametrize("truth", [(2, 0.5, 0.4), (10, 0.2, 0.1), (200, 1.0, 0.7)])
def test_zinb_matches_statsmodels(truth):
    counts = draw(1, 2000, *truth)
    start = [special.logit(truth[2]), np.log(truth[0]), truth[1]]
    with warnings.catch_warnings(action="ignore"):
        model = ZeroInflatedNegativeBinomialP(counts, np.ones(len(counts)))
        logit, log_mu, alpha = model.fit(start, method="bfgs", gtol=1e-9, maxiter=500, disp=False).params
    assert fit(counts, ZINB) == pytest.approx((np.exp(log_mu), alpha, special.expit(logit)), rel=1e-4)


@given(
    st.integers(0, 999), st.integers(5, 200), st.floats(-2, 6), st.floats(-4, 2), st.floats(0, 0.8), st.floats(-9, 6)
)
def test_no_nearby_law_is_likelier_from_any_start(seed, n, log_mu, log_dispersion, zero_weight, log_start):
    counts = np.append(draw(seed, n, np.exp(log_mu), np.exp(log_dispersion), zero_weight), 1)
    for family in (NB, ZINB):
        law = fit(counts, family, np.exp(log_start))
        best = log_likelihood(counts, *law)
        assert log_likelihood(counts, *fit(counts, family, np.exp(log_start), ROUGH)) > best - 0.1
        for factors in np.vstack([1 + 0.05 * np.eye(3), 1 - 0.05 * np.eye(3)]):
            assert log_likelihood(counts, *np.minimum(law * factors, [np.inf, 1e3, 0.9999])) < best + 1e-6


def test_a_fit_falls_back_to_the_simpler_family():
    assert fit(np.array([3, 4, 4, 5]), ZINB) == (4, 0, 0)
    assert fit(np.array([0, 0, 1, 1]), ZINB) == (0.5, 0, 0)
    assert fit(np.array([0, 0, 0]), ZINB) == (0, 0, 0)
    assert family_of(fit(np.array([0, 1, 1, 1, 1, 2, 9, 30]), ZINB)) == NB


@pytest.mark.parametrize(("truth", "family"), [((2, 1e-6, 0), POISSON), ((8, 0.7, 0), NB), ((8, 0.3, 0.3), ZINB)])
def test_pooling_finds_the_family_and_roughly_its_level_probabilities(truth, family):
    counts = draw(2, 3000, *truth)
    level = np.rint(np.log2(counts + 1)).astype(int)
    pooled = pool(np.bincount(level), np.bincount(level, counts))
    assert pooled.family == family

    support = np.arange(2000)
    exact = np.exp([log_likelihood(np.array([count]), *truth) for count in support[: 4 * counts.max()]])
    exact = np.bincount(np.rint(np.log2(support[: len(exact)] + 1)).astype(int), exact)[: level.max() + 1]
    found = np.empty(len(exact))
    level_probabilities(pooled.values, pooled.base, Law(*map(float, truth)), found)
    np.testing.assert_allclose(found, exact, atol=0.07)


def test_goodness_of_fit_joins_empty_levels_and_tails():
    cells, law = np.array([0, 7, 0, 20, 9, 4]), Law(3.0, 0.1, 0.05)
    below = 0.05 + 0.95 * stats.nbinom.cdf([2, 3, 4], 10, 1 / 1.3)
    expected = stats.chisquare([7, 20, 9, 4], 40 * np.diff([0, *below, 1]), ddof=2).pvalue
    assert goodness_of_fit(cells, law, 1, np.empty(12)) == pytest.approx(expected)
