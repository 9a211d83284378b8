"""Simulation-based calibration, and agreement with the authors' program."""

import numpy as np
import pytest
from helpers import outside_file
from scipy import special, stats

from scspatialde._core.bsnmani.chain import Model, run_chain
from scspatialde._core.bsnmani.gibbs import bingham
from scspatialde._core.bsnmani.mode import find_subnetworks
from scspatialde._core.bsnmani.networks import Networks, pack
from scspatialde._core.bsnmani.outcomes import BINARY, CONTINUOUS, SURVIVAL, make_outcome
from scspatialde._core.bsnmani.regression import Priors, set_up
from scspatialde._core.bsnmani.stiefel import aligned

M, N, Q = 8, 4, 2
PRIORS = Priors(freedom=10)
CUTS, HAZARD_SHAPE = np.array([0.5]), 3.0


def draw_study(kind, rng):
    """Parameters from the prior, and data from them, written apart from the package."""
    noise, spread, slope_variance, other_variance, residual = PRIORS.freedom / rng.chisquare(PRIORS.freedom, 5)
    u, loadings = stats.ortho_group.rvs(N, random_state=rng)[:, :Q], rng.normal(0, np.sqrt(spread), (M, Q))
    edges = pack(np.einsum("jl,il,kl->ijk", u, loadings, u)) + rng.normal(0, np.sqrt(noise / 2), (M, N * (N - 1) // 2))
    slopes, (alpha, intercept) = rng.normal(0, np.sqrt(slope_variance), Q), rng.normal(0, np.sqrt(other_variance), 2)
    covariate = np.linspace(-1, 1, M)
    eta = loadings @ slopes + alpha * covariate + intercept * (kind != SURVIVAL)
    if kind == SURVIVAL:
        (early, late), level = rng.gamma(HAZARD_SHAPE, 1 / HAZARD_SHAPE, 2), rng.exponential(size=M) / np.exp(eta)
        time = np.where(level < early * CUTS, level / early, CUTS + (level - early * CUTS) / late)
        outcome = make_outcome(kind, 1.0 * (time < 2), np.minimum(time, 2), CUTS)._replace(hazard_shape=HAZARD_SHAPE)
    else:
        y = eta + rng.normal(0, np.sqrt(residual), M) if kind == CONTINUOUS else rng.random(M) < special.expit(eta)
        outcome = make_outcome(kind, 1.0 * y)
    model = Model(
        Networks(edges, None), PRIORS, set_up(outcome, loadings, covariate[:, None], False), np.arange(M), True
    )
    return model, (u, loadings, np.array([noise, spread]), np.append(slopes, alpha))


def invariants(model, u, loadings, variances, coefficients):
    """Quantities that do not depend on the order or the signs of the subnetworks; the first two see the data."""
    fitted, eta = np.einsum("jl,il,kl->ijk", u, loadings, u), loadings @ coefficients[:Q]
    misfit, signal = np.square(pack(fitted) - model.networks.edges).sum(), eta @ (model.regression.outcome.y - 0.5)
    shape = [fitted[0, 0, 1], np.square(np.diagonal(fitted, axis1=1, axis2=2)).sum(), (u**4).sum()]
    return [misfit, signal, *shape, *variances[:2], eta[0], coefficients[:Q] @ coefficients[:Q], coefficients[Q]]


@pytest.mark.parametrize("kind", [CONTINUOUS, BINARY, SURVIVAL])
@pytest.mark.parametrize("exact", [True, False], ids=["gibbs", "hamiltonian"])
def test_the_truth_ranks_uniformly_among_the_draws(kind, exact):
    rng, ranks = np.random.default_rng(0), []
    for _ in range(120):
        model, truth = draw_study(kind, rng)
        draws = run_chain(model, stats.ortho_group.rvs(N, random_state=rng)[:, :Q], exact, 20, 57, rng)
        drawn = np.array([invariants(model, *each) for each in zip(*(column[::3] for column in draws), strict=True)])
        ranks.append((drawn < invariants(model, *truth)).sum(axis=0))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue > 1e-4
        assert abs(column.mean() - 9.5) < 4 * np.sqrt(399 / 12 / len(column))


@pytest.mark.parametrize("values", [[0, 0, 0], [3, 0, -2], [40, 38, 0]])
def test_bingham_moments_match_importance_sampling(values):
    rng, values = np.random.default_rng(0), np.array(values, dtype=float)
    squares = stats.uniform_direction(3).rvs(400_000, random_state=rng) ** 2
    expected = special.softmax(squares @ values) @ squares
    np.testing.assert_allclose(np.mean([bingham(values, rng) ** 2 for _ in range(5000)], axis=0), expected, rtol=0.08)


@pytest.fixture(scope="module")
def reference():
    return dict(np.load(outside_file("../reference/bsnmani_small.npz")))


def test_the_mode_matches(reference):
    networks = Networks(pack(reference["Y"]), np.diagonal(reference["Y"], axis1=1, axis2=2))
    found = aligned(find_subnetworks(networks, None), reference["mode_U"])[0]
    np.testing.assert_allclose(found, reference["mode_U"], atol=1e-4)


@pytest.mark.parametrize(
    ("exact", "diagonal", "joint", "networks_key", "outcome_key"),
    [
        (True, 1, False, "ref_full", "ref_twostage"),
        (False, 1, True, None, "exact_joint"),
        (False, 0, False, "ref_zerodiag", None),
        (True, None, False, "exact_missingdiag", None),
        (False, None, False, "exact_missingdiag", None),
    ],
)
def test_posteriors_match(reference, exact, diagonal, joint, networks_key, outcome_key):
    y, truth = reference["Y"], reference["true_U"]
    networks = Networks(pack(y), None if diagonal is None else diagonal * np.diagonal(y, axis1=1, axis2=2))
    outcome = make_outcome(CONTINUOUS, reference["outcome"])
    regression = set_up(outcome, reference["true_lambda"], reference["covariate"][:, None], False)
    model, start = Model(networks, Priors(), regression, np.arange(40), joint), find_subnetworks(networks, 3)
    draws = run_chain(model, start, exact, 100, 2500, np.random.default_rng(0))
    for u, loadings, coefficients in zip(draws.u, draws.loadings, draws.coefficients, strict=True):
        u[:], order = aligned(u, truth)
        loadings[:], coefficients[:] = loadings[:, order], coefficients[[*order, 4, 3]]

    checks = {f"{outcome_key}_coef": draws.coefficients} if outcome_key else {}
    if networks_key:
        parts = {
            "U": draws.u,
            "lambda": draws.loadings,
            "sigma2": draws.variances[:, 0],
            "tau2_lambda": draws.variances[:, 1],
        }
        checks |= {f"{networks_key}_{name}": values for name, values in parts.items()}
    for name, values in checks.items():
        mean, sd = reference[f"{name}_mean"], reference[f"{name}_sd"]
        shift, ratio = (0.6, 0.2) if name.endswith("U") else (0.15, 0.07)
        assert np.max(np.abs(values.mean(axis=0, dtype=float) - mean) / sd) < shift, name
        np.testing.assert_allclose(values.std(axis=0, dtype=float), sd, rtol=ratio, err_msg=name)
