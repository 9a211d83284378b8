import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from lifelines.statistics import logrank_test
from lifelines.utils import concordance_index
from scipy import optimize, special
from sklearn import metrics as reference
from sklearn.linear_model import ElasticNet

from scspatialde._core.bsnmani import penalised
from scspatialde._core.bsnmani.networks import Networks, best_loadings, pack, weighted_sums
from scspatialde._core.bsnmani.outcomes import BINARY, CONTINUOUS, SURVIVAL, Subjects
from scspatialde._core.bsnmani.regression import Priors, fit_regression, set_up
from scspatialde._core.bsnmani.scores import log_rank, metrics
from scspatialde._core.bsnmani.stiefel import polar

seeds = st.integers(0, 999)
kinds = pytest.mark.parametrize("kind", [CONTINUOUS, BINARY, SURVIVAL])


def clinical(kind, n, p, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    eta = x[:, 0] - 0.5 * x[:, 1]
    time, limit = (rng.exponential(size=n) / np.exp(eta)) ** 0.6, rng.uniform(0.3, 3, n)
    y = {CONTINUOUS: eta + rng.normal(size=n), BINARY: rng.random(n) < special.expit(eta), SURVIVAL: time < limit}[kind]
    return Subjects(kind, 1.0 * y, np.minimum(time, limit) if kind == SURVIVAL else None, x)


@given(seeds)
def test_packed_passes_match_dense_algebra(seed):
    rng = np.random.default_rng(seed)
    half, u = rng.normal(size=(4, 7, 7)), np.linalg.qr(rng.normal(size=(7, 3)))[0]
    y = half + half.mT
    networks = Networks(pack(y), None)
    loadings = best_loadings(networks, u, 0)
    np.testing.assert_allclose(loadings, np.linalg.lstsq(pack(np.einsum("jl,kl->ljk", u, u)).T, pack(y).T)[0].T)
    np.einsum("ijj->ij", y)[:] = loadings @ (u**2).T
    sums = weighted_sums(networks, u, loadings)
    np.testing.assert_allclose(sums.dense(), np.einsum("il,ijk->ljk", loadings, y), atol=1e-9)
    np.testing.assert_allclose(sums.times(u), np.einsum("il,ijk,kl->jl", loadings, y, u), atol=1e-9)


@given(seeds)
def test_the_polar_gradient_matches_finite_differences(seed):
    x, weights = np.random.default_rng(seed).normal(size=(2, 6, 3))
    numeric = optimize.approx_fprime(x.ravel(), lambda z: np.vdot(weights, polar(z.reshape(6, 3))[0]))
    np.testing.assert_allclose(polar(x)[1](weights).ravel(), numeric, atol=1e-5)


@kinds
def test_slope_and_information_match_finite_differences(kind):
    subjects, at = clinical(kind, 50, 3), np.array([0.5, -0.2, 0.1])
    outcome, x = subjects.outcome(), subjects.covariates
    _, slope, weight = outcome.likelihood(x @ at, 2.0)
    np.testing.assert_allclose(
        slope @ x, optimize.approx_fprime(at, lambda b: outcome.likelihood(x @ b, 2.0).value), atol=1e-4
    )
    numeric = optimize.approx_fprime(at, lambda b: outcome.likelihood(x @ b, 2.0).slope @ x)
    np.testing.assert_allclose(outcome.information(x, x @ at, weight), -numeric, atol=1e-4)


@kinds
def test_the_regression_matches_statsmodels_and_lifelines(kind):
    subjects = clinical(kind, 3000, 3)
    x = subjects.covariates * [100, 1, 0.01] + 7
    regression = set_up(subjects.outcome(), x[:, :2], x[:, 2:], True)
    found = regression.unscaled(fit_regression(regression, x[:, :2], Priors()).coefficients)
    if kind == SURVIVAL:
        model = CoxPHFitter().fit(pd.DataFrame(x).assign(t=subjects.duration, e=subjects.y), "t", "e")
        expected, se, found = model.params_, model.standard_errors_, found[:-1]
    else:
        model = (sm.OLS if kind == CONTINUOUS else sm.Logit)(subjects.y, sm.add_constant(x, prepend=False)).fit(disp=0)
        expected, se = model.params, model.bse
    assert (np.abs(found - expected) < (0.5 if kind == SURVIVAL else 0.1) * se).all()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_the_elastic_net_matches_scikit_learn(l1_ratio):
    subjects = clinical(CONTINUOUS, 40, 90)
    *_, found = penalised.path(
        subjects.outcome(), subjects.covariates.T.copy(), 90, l1_ratio, np.array([0.5, 0.1]), 1e-14
    )
    model = ElasticNet(alpha=0.1, l1_ratio=l1_ratio, fit_intercept=False, tol=1e-12, max_iter=10**5)
    np.testing.assert_allclose(found, model.fit(subjects.covariates, subjects.y).coef_, atol=1e-5)


@pytest.mark.parametrize("kind", [BINARY, SURVIVAL])
def test_the_lasso_meets_the_conditions_of_a_maximum(kind):
    subjects = clinical(kind, 60, 100)
    outcome, x = subjects.outcome(), subjects.covariates
    *_, found = penalised.path(outcome, x.T.copy(), 99, 1.0, np.geomspace(0.3, 0.03, 8), 1e-12)
    slope, used = optimize.approx_fprime(found, lambda b: outcome.likelihood(x @ b).value) / 60, found[:99] != 0
    assert 3 < used.sum() < 60
    np.testing.assert_allclose(slope[:99][used], 0.03 * np.sign(found[:99][used]), atol=1e-4)
    assert np.abs(slope[:99][~used]).max() < 0.03 + 1e-4
    assert slope[99] == pytest.approx(found[99] * penalised.COVARIATE_PRECISION / 60, abs=1e-4)


@kinds
def test_tuning_finds_the_two_true_features(kind):
    subjects = clinical(kind, 200, 60)
    found = penalised.tuned_coefficients(
        subjects.outcome(), subjects.covariates, np.empty((200, 0)), [1.0], np.arange(200) % 5
    )
    assert found[0] > 0.5
    assert found[1] < -0.1
    assert np.abs(found[2:60]).max() < 0.25


@given(seeds)
def test_metrics_match_scikit_learn_and_lifelines(seed):
    rng = np.random.default_rng(seed)
    y, predicted, time = 1.0 * (np.arange(30) % 3 == 0), rng.integers(1, 10, 30) / 10, 1.0 * rng.integers(8, size=30)
    weight, pooled = rng.integers(1, 4, 30), np.zeros(30, dtype=int)
    found, called = metrics(BINARY, y, None, predicted, pooled, 1.0 * weight[None]), predicted > 0.5
    expected = {
        "auc": reference.roc_auc_score(y, predicted, sample_weight=weight),
        "accuracy": reference.accuracy_score(y, called, sample_weight=weight),
        "f1": reference.f1_score(y, called, sample_weight=weight),
        "precision": reference.precision_score(y, called, sample_weight=weight),
        "recall": reference.recall_score(y, called, sample_weight=weight),
        "specificity": reference.recall_score(y, called, pos_label=0, sample_weight=weight),
    }
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)
    r2 = metrics(CONTINUOUS, time, None, predicted, pooled, 1.0 * weight[None])["r2"][0]
    assert r2 == pytest.approx(reference.r2_score(time, predicted, sample_weight=weight))
    c_index = metrics(SURVIVAL, y, time, predicted, pooled, np.ones((1, 30)))["c_index"][0]
    assert c_index == pytest.approx(concordance_index(time, -predicted, y))
    test = logrank_test(time[called], time[~called], y[called], y[~called])
    assert log_rank(time, y, called) ** 2 == pytest.approx(test.test_statistic)


def test_pairs_across_folds_do_not_count():
    y, predicted = np.array([1.0, 0, 1, 0]), np.array([0.2, 0.1, 0.9, 0.8])
    aucs = [
        metrics(BINARY, y, None, predicted, np.array(blocks), np.ones((1, 4)))["auc"][0]
        for blocks in ([0, 0, 1, 1], [0] * 4)
    ]
    assert aucs == [1, 0.75]
