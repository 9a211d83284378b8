"""The compiled fit against a dense cell-by-cell one, statsmodels and MCMC."""

import numba
import numpy as np
import pytest
from anndata import AnnData
from dense import DenseLogNormal, DenseModel
from helpers import run
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, sparse, special, stats
from statsmodels.api import Logit, TruncatedLFNegativeBinomialP

import scspatialde as ssd
from scspatialde._core.cluster import Workers
from scspatialde._core.network.links import join_components, nearest_links
from scspatialde._core.spatialdenet.covariates import cluster_cells, whiten
from scspatialde._core.spatialdenet.field import System, laplacian, pair_up, solve
from scspatialde._core.spatialdenet.fit import ACTIVATION, COUNT, OVERALL, _fit_each, fit_genes
from scspatialde._core.spatialdenet.knots import place_knots, sum_genes
from scspatialde._core.spatialdenet.start import rough_values
from scspatialde._core.spatialdenet.variants import default_model

CONTRAST = np.array([-0.5, -0.5, 0.5, 0.5])
compiled_solve = numba.njit(solve)


def small_case(seed, n_nodes, n_cells, log_mean, depth_sd=0.5):
    """One gene in four samples: the compiled fit, the dense model, and the cells."""
    rng = np.random.default_rng(seed)
    features = rng.normal(0, 0.7, (n_nodes, 2))
    links = join_components(nearest_links(features, 4), features)
    node = np.arange(n_cells) % n_nodes
    sample, log_depth = node % 4, rng.normal(0, depth_sd, n_cells)
    field = features @ [0.6, -0.3] + rng.normal(0, 0.4, n_nodes)
    mean = np.exp(log_mean + log_depth + field[node] + 0.4 * (sample > 1))
    y = rng.negative_binomial(2, 2 / (2 + mean)) * (rng.random(n_cells) < 0.85)

    patches, spread = place_knots(np.arange(n_cells), node, sample, log_depth, np.empty((n_cells, 0)), 0 * node)
    model = default_model(patches, links, features, False, rng)
    fits, field = fit_genes(sparse.csr_array(y[:, None].astype(np.float32)), spread, model, Workers(1), "")
    assert fits.converged[0]

    own, none = np.eye(4)[sample], np.zeros((n_cells, 4))
    activation = np.column_stack([own, none, features[node], log_depth, 0 * y])
    count = np.column_stack([none, own, features[node], 0 * y, 0 * y])
    centres = special.logit(((y > 0).sum() + 0.5) / (n_cells + 1)), np.log((y.sum() + 0.5) / np.exp(log_depth).sum())
    priors = np.diag([1 / 9] * 8 + [1 / 4] * 2 + [1, 0]), np.array([*np.repeat(centres, 4), 0, 0, 1, 0]), 0.01
    return fits, DenseModel(y, log_depth, node, links.toarray(), activation, count, *priors), field[0]


def fitted_contrast(fits, part):
    return fits.effects[0, part] @ CONTRAST, np.sqrt(CONTRAST @ fits.covariances[0, part] @ CONTRAST)


def overall_contrast(dense, x):
    """Log ratio of the arms' mean counts, had each sample been made of all cells."""
    logit, log_mean, log_size = dense.designs @ x
    logit, log_mean = logit - dense.designs[0][:, :4] @ x[:4], log_mean - dense.designs[1][:, 4:8] @ x[4:8]
    mean, size = np.exp(x[4:8, None] + log_mean + dense.log_depth), np.exp(log_size)
    positive_mean = mean / stats.nbinom.sf(0, size, size / (size + mean))
    return np.log((special.expit(x[:4, None] + logit) * positive_mean).mean(axis=1)) @ CONTRAST


@pytest.mark.parametrize(
    ("n_nodes", "log_mean", "depth_sd"),
    [(24, 0.5, 0.5), (24, -1.5, 0.5), (24, 3.0, 0.5), (24, 0.0, 1.5), (120, 0.5, 0.5)],
)
def test_default_model_matches_the_dense_fit(n_nodes, log_mean, depth_sd):
    fits, dense, fitted_field = small_case(1, n_nodes, 2400, log_mean, depth_sd)
    x, covariance = dense.mode(fits.tau[0])
    gradients = {part: np.zeros(len(x)) for part in (ACTIVATION, COUNT)}
    gradients[ACTIVATION][:4], gradients[COUNT][4:8] = CONTRAST, CONTRAST
    expected = {part: gradient @ x for part, gradient in gradients.items()}
    expected[OVERALL] = overall_contrast(dense, x)
    gradients[OVERALL] = optimize.approx_fprime(x, lambda x: overall_contrast(dense, x))

    for part, gradient in gradients.items():
        estimate, se = fitted_contrast(fits, part)
        assert se == pytest.approx(np.sqrt(gradient @ covariance @ gradient), rel=0.02)
        assert estimate == pytest.approx(expected[part], abs=0.05 * se)
    assert np.log(fits.size[0]) == pytest.approx(x[11], abs=0.1 * np.sqrt(covariance[11, 11]))
    field = dense.designs[1][:n_nodes, 8:10] @ x[8:10] + dense.basis @ x[12:]
    np.testing.assert_allclose(fitted_field, field, atol=0.02)


@pytest.mark.parametrize("lognormal", [False, True])
def test_covariates_of_cells_and_intensities_match_the_dense_fit(lognormal):
    rng, node = np.random.default_rng(0), np.arange(2400) % 24
    features, sample, log_depth = rng.normal(0, 0.7, (24, 2)), node % 4, rng.normal(0, 0.3, 2400)
    links = join_components(nearest_links(features, 4), features)
    raw = np.column_stack([np.eye(3)[rng.binomial(2, 0.3 + 0.1 * sample)], rng.normal(0.3 * (sample > 1), 0.5)])
    level = (features @ [0.6, -0.3] + rng.normal(0, 0.4, 24))[node] + raw @ [0, 0.5, -0.4, 0.5] + 0.4 * (sample > 1)
    y = rng.negative_binomial(2, 2 / (2 + 2 * np.exp(level + log_depth))).astype(float)
    if lognormal:
        y = rng.lognormal(0.5 * level + log_depth, 0.6) * (rng.random(2400) < special.expit(level))

    x, counts = whiten(raw), sparse.csr_array(y[:, None])
    patches, spread = place_knots(np.arange(2400), node, sample, log_depth, x, cluster_cells(raw))
    model = default_model(patches, links, features, lognormal, rng)
    fits, _ = fit_genes(counts, spread, model, Workers(1), "")
    start = rough_values(model, sum_genes(counts, slice(0, 1), spread, len(patches.node), lognormal))

    own, (first, second) = np.eye(4)[sample], start.loadings[0]
    activation = np.column_stack([own, 0 * own, first * features[node], x, 0 * x, log_depth * (not lognormal), 0 * y])
    count = np.column_stack([0 * own, own, second * features[node], 0 * x, x, 0 * y, 0 * y])
    priors = np.diag([1 / 9] * 8 + [1 / 4] * 2 + [1] * 7 + [0]), start.prior_mean[0], 0.01
    law = DenseLogNormal if lognormal else DenseModel
    dense = law(y, log_depth, node, links.toarray(), activation, count, *priors)
    dense.designs[:2, :, 18:] *= start.loadings[0][:, None, None]
    mode, covariance = dense.mode(fits.tau[0])
    for part, block in [(ACTIVATION, slice(0, 4)), (COUNT, slice(4, 8))]:
        estimate, se = fitted_contrast(fits, part)
        assert se == pytest.approx(np.sqrt(CONTRAST @ covariance[block, block] @ CONTRAST), rel=0.03)
        assert estimate == pytest.approx(CONTRAST @ mode[block], abs=0.15 * se)
    assert np.log(fits.size[0]) == pytest.approx(mode[17], abs=0.05)


def many_samples(n_samples, shared_nodes, noise):
    """One marker on 96 nodes: the compiled fit, and the dense model. ``noise`` is the sd of its logs in a node."""
    rng, node = np.random.default_rng(0), np.arange(2880) % 96
    sample = rng.integers(n_samples, size=2880) if shared_nodes else node % n_samples
    features = rng.normal(0, 0.7, (96, 2))
    links = join_components(nearest_links(features, 4), features)
    level = (features @ [0.6, -0.3] + rng.normal(0, 0.4, 96))[node]
    y = rng.lognormal(level, noise) * (rng.random(2880) < special.expit(level))
    counts = sparse.csr_array(y[:, None])
    patches, spread = place_knots(np.arange(2880), node, sample, 0 * y, np.empty((2880, 0)), 0 * node)
    model = default_model(patches, links, features, True, rng)
    model = model._replace(priors=model.priors._replace(size_rate=1e-9))
    fits, _ = fit_genes(counts, spread, model, Workers(1), "")
    start = rough_values(model, sum_genes(counts, slice(0, 1), spread, len(patches.node), True))

    own, (first, second), none = np.eye(n_samples)[sample], start.loadings[0], np.zeros((2880, 2))
    designs = (
        np.hstack([own, 0 * own, first * features[node], none]),
        np.hstack([0 * own, own, second * features[node], none]),
    )
    dense = DenseLogNormal(y, 0 * y, node, links.toarray(), *designs, model.priors.precision, start.prior_mean[0], 1e-9)
    dense.designs[:2, :, 2 * n_samples + 4 :] *= start.loadings[0][:, None, None]
    return fits, dense


@pytest.mark.parametrize(("n_samples", "shared_nodes", "noise"), [(19, False, 0.6), (19, True, 0.6), (4, False, 1e-3)])
def test_the_covariance_of_all_samples_matches_the_dense_fit(n_samples, shared_nodes, noise):
    fits, dense = many_samples(n_samples, shared_nodes, noise)
    assert fits.converged[0]
    covariance = dense.mode(fits.tau[0])[1]
    for part, block in [(ACTIVATION, slice(0, n_samples)), (COUNT, slice(n_samples, 2 * n_samples))]:
        # The ratios of the variances of all contrasts lie between these eigenvalues.
        basis = linalg.null_space(np.ones((1, n_samples)))
        pair = (basis.T @ each @ basis for each in (fits.covariances[0, part], covariance[block, block]))
        np.testing.assert_allclose(linalg.eigvalsh(*pair), 1, atol=0.04)


def test_blocks_of_any_size_share_one_compilation(study):
    run(study, n_jobs=1)
    compiled = len(_fit_each.signatures)
    run(study, n_jobs=study.n_vars)
    assert len(_fit_each.signatures) == compiled


@pytest.mark.parametrize("n_nodes", [24, 120])
def test_tau_is_at_the_peak_of_its_marginal_posterior(n_nodes):
    fits, dense, _ = small_case(2, n_nodes, 2400, 0.5)
    best = optimize.minimize_scalar(lambda t: -dense.log_marginal(np.exp(t)), bounds=(-3, 5), options={"xatol": 0.02})
    assert dense.log_marginal(fits.tau[0]) > -best.fun - 0.15
    assert dense.log_marginal(4 * fits.tau[0]) < -best.fun - 2


def test_estimates_and_errors_match_mcmc():
    fits, dense, _ = small_case(3, 20, 500, 1.0)
    draws = dense.sample(np.random.default_rng(0), fits.tau[0])
    sampled = {
        ACTIVATION: draws[:, :4] @ CONTRAST,
        COUNT: draws[:, 4:8] @ CONTRAST,
        OVERALL: np.array([overall_contrast(dense, x) for x in draws[::3, :-1]]),
    }
    for part, values in sampled.items():
        estimate, se = fitted_contrast(fits, part)
        assert estimate == pytest.approx(values.mean(), abs=0.2 * se)
        assert se == pytest.approx(values.std(), rel=0.12)
    assert np.log(fits.tau[0]) == pytest.approx(draws[:, -1].mean(), abs=0.6 * draws[:, -1].std())


def run_published(adata):
    adata.obs["depth"] = np.asarray(adata.X.sum(axis=1)).ravel()
    return run(adata, variant="published", size_factor_key="depth", correct_composition=False)


def test_published_variant_is_equation_nine(study):
    table = run_published(study)
    treated = (study.obs["condition"] == "treated").to_numpy(dtype=float)
    line, none = np.column_stack([np.ones(study.n_obs), treated]), np.zeros((study.n_obs, 2))
    designs = np.column_stack([line, none, 0 * treated]), np.column_stack([none, line, 0 * treated])
    log_depth = np.log(study.obs["depth"].to_numpy(dtype=float))
    node = study.obs["tissue_network_published"].cat.codes.to_numpy()
    links = study.uns["tissue_network_published"]["connectivities"].toarray()

    for gene in (table["mean_reference"] - 1.5).abs().nsmallest(2).index:
        y, row = study[:, gene].X.toarray().ravel().astype(float), table.loc[gene]
        priors = np.diag([1e-4] * 4 + [0]), np.zeros(5), 5e-5
        x, covariance = DenseModel(y, log_depth - log_depth.mean(), node, links, *designs, *priors).mode(row["tau"])
        found = np.array([[row["activation_logodds"], row["activation_se"]], [row["log2fc"], row["log2fc_se"]]])
        found[1] *= np.log(2)
        np.testing.assert_allclose(found[:, 0], x[[1, 3]], atol=0.05 * found[:, 1].min())
        np.testing.assert_allclose(found[:, 1], np.sqrt(np.diag(covariance)[[1, 3]]), rtol=0.02)
        assert row["pval"] == pytest.approx(2 * stats.norm.sf(abs(row["log2fc"] / row["log2fc_se"])))


def test_without_a_field_the_parts_match_statsmodels():
    rng = np.random.default_rng(0)
    treated, depth = np.repeat([0, 1], 1500), rng.lognormal(0, 0.4, 3000)
    mean = depth[:, None] * np.exp([0.5, 1.5, 2.5] + 0.4 * treated[:, None])
    counts = rng.negative_binomial(2, 2 / (2 + mean)) * rng.binomial(1, 0.7, mean.shape)
    obs = {"condition": np.where(treated, "treated", "control"), "section": "one", "subject": treated, "depth": depth}
    adata = AnnData(counts, obsm={"spatial": rng.random((3000, 2))})
    adata.obs = adata.obs.assign(**obs)
    # The field sums to zero, so on a single node there is none.
    ssd.pp.tissue_network(adata, library_key="section", n_nodes=1, variant="published")
    table = run(adata, variant="published", size_factor_key="depth", correct_composition=False)

    design = np.column_stack([np.ones(3000), treated])
    for y, row in zip(counts.T, table.itertuples(), strict=True):
        on = y > 0
        logit = Logit(on, design).fit(disp=0)
        count = TruncatedLFNegativeBinomialP(y[on], design[on], offset=np.log(depth[on])).fit(disp=0, maxiter=500)
        assert (row.activation_logodds, row.activation_se) == pytest.approx((logit.params[1], logit.bse[1]), abs=5e-4)
        assert row.log2fc * np.log(2) == pytest.approx(count.params[1], abs=1e-3)
        assert row.log2fc_se * np.log(2) == pytest.approx(count.bse[1], rel=0.01)
        assert row.dispersion == pytest.approx(count.params[2], rel=0.02)


@given(st.integers(0, 1000), st.integers(2, 60), st.integers(1, 5), st.floats(0.01, 1000))
def test_solver_matches_dense_algebra_on_networks_in_pieces(seed, n_nodes, n_neighbors, tau):
    rng = np.random.default_rng(seed)
    links = nearest_links(rng.normal(size=(n_nodes, 2)), n_neighbors)
    graph, information, rhs = laplacian(links), rng.exponential(5, n_nodes), rng.normal(size=(n_nodes, 16))
    information[::3], rhs[:, 3] = 0, 0
    # Each node is in both of two samples.
    pairs = pair_up(np.tile(np.arange(n_nodes), 2), np.repeat([0, 1], n_nodes))
    coupling = information[:, None] * rng.dirichlet(np.ones(4), n_nodes)
    own_variance = 1 / (coupling.sum(axis=0) + 0.1)
    system = System(graph, tau, information, pairs, np.vstack([coupling[:, ::2], coupling[:, 1::2]]), own_variance)
    x = np.zeros_like(rhs)
    compiled_solve(system, rhs, x, 1e-18)

    basis = linalg.null_space(np.eye(graph.n_components)[graph.component].T)
    matrix = np.diag(information) + tau * (np.diag(links.sum(axis=1)) - links.toarray())
    matrix -= coupling * own_variance @ coupling.T
    np.testing.assert_allclose(x, basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ rhs), atol=1e-5)
