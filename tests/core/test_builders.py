"""The builders' numerics, against the original programs and slow dense versions."""

import numpy as np
import pytest
from helpers import outside_file
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist

from scspatialde._core.coexpression import correlation, metacells, poisson, wgcna
from scspatialde._core.coexpression.cells import Cells
from scspatialde._core.coexpression.factors import fit_factors
from scspatialde._core.coexpression.smoothie import hexagonal_grid, smooth
from scspatialde._data.space import nearest_neighbors

SEEDS = st.integers(0, 10**6)


def gaussian(xy, bandwidth, points=None):
    return np.exp(-cdist(xy if points is None else points, xy, "sqeuclidean") / (2 * bandwidth**2))


def one_section(counts, xy, depth):
    return Cells(csr_array(counts.astype(float)), depth, xy, np.zeros(len(xy), int), np.zeros(len(xy), int))


@given(SEEDS, st.sampled_from([2, 3]), st.floats(0.02, 2), st.integers(1, 6))
def test_smoothing_equals_a_dense_kernel(seed, n_axes, bandwidth, min_neighbors):
    rng = np.random.default_rng(seed)
    xy = rng.normal(size=(60, n_axes)).round(1) + rng.normal(0, 1000, n_axes)
    xy[:40] += rng.normal(0, 0.01, (40, n_axes))
    xy[40:] = xy[:20]
    values = rng.poisson(1, (60, 3)) * rng.normal(size=(60, 3))
    near = cdist(xy, xy) <= 3 * bandwidth
    weights = (near * gaussian(xy, bandwidth))[near.sum(axis=1) >= min_neighbors]
    parts = smooth(xy, csr_array(values), bandwidth, min_neighbors=min_neighbors, grid=False, keep_isolated=False)
    expected = weights @ values / weights.sum(axis=1, keepdims=True)
    found = np.vstack(list(parts))
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=1e-9)


def test_grid_and_its_values_equal_smoothies():
    reference = np.load(outside_file("../reference/smoothie_small.npz"))
    xy, values = reference["xy"], csr_array(reference["lognorm"].astype(float))
    distance = cdist(hexagonal_grid(xy, 40.0), reference["grid_xy"])
    assert distance.shape == (247, 247)
    assert distance.min(axis=0).max() < 1e-6
    found = np.vstack(list(smooth(xy, values, 40.0, min_neighbors=1, grid=True, keep_isolated=False)))
    np.testing.assert_allclose(found, reference["grid_smoothed"][distance.argmin(axis=1)], atol=1e-5)


@given(SEEDS, st.lists(st.integers(0, 50), max_size=5))
def test_correlation_in_blocks_equals_numpys(seed, cuts):
    values = np.random.default_rng(seed).normal([0, 1e7, -5, 0.1], [1, 1, 1e-4, 0], (50, 4))
    found = correlation.pearson(np.split(values, sorted(cuts)), 4)
    np.testing.assert_allclose(found.matrix[:3, :3], np.corrcoef(values[:, :3].T), atol=1e-7)
    assert not found.matrix[3].any()
    assert found.n_points == 50


@pytest.mark.parametrize(
    ("table", "measure", "network_type"),
    [
        ("unsigned", "pearson", "unsigned"),
        ("signed", "pearson", "signed"),
        ("signed_hybrid", "pearson", "hybrid"),
        ("signed_bicor", "bicor", "signed"),
    ],
)
def test_scale_free_fits_equal_wgcnas(table, measure, network_type):
    reference = np.load(outside_file("../reference/wgcna_small.npz"))
    power, r_squared, slope = reference[f"sft_{table}"].T[:3]
    found = wgcna.scale_free_fits(reference[measure], network_type, power)
    np.testing.assert_allclose(found, -np.sign(slope) * r_squared, atol=1e-9)


def test_power_is_the_first_at_which_the_median_subject_is_scale_free():
    reference = np.load(outside_file("../reference/wgcna_small.npz"))
    robust, plain = reference["bicor"], np.eye(40)
    assert wgcna.choose_power(np.array([robust, plain, robust]), "signed", "hdwgcna") == (10, True)
    assert wgcna.choose_power(np.array([plain, plain, robust]), "signed", "hdwgcna") == (12, False)


@given(SEEDS, st.booleans(), st.integers(0, 7), st.sampled_from([8, 100]))
def test_metacells_equal_a_plain_greedy_search(seed, in_space, max_shared, limit):
    positions = np.random.default_rng(seed).normal(size=(70, 2 if in_space else 6))
    kept = []
    for cell in np.random.default_rng(1).permutation(70)[: 5 * limit]:
        candidate = set(np.argsort(cdist(positions[[cell]], positions)[0])[:8])
        if all(len(candidate & other) <= max_shared for other in kept):
            kept.append(candidate)
    finder, rng = nearest_neighbors if in_space else None, np.random.default_rng(1)
    found = metacells.choose_metacells(positions, finder, rng, size=8, max_shared=max_shared, max_metacells=limit)
    assert [set(row) for row in found] == kept[:limit]


def test_components_equal_those_of_a_dense_decomposition():
    values = np.random.default_rng(0).poisson(np.linspace(1, 9, 40), (100, 40)).astype(float)
    left, singular, _ = np.linalg.svd((values - values.mean(axis=0)) / values.std(axis=0), full_matrices=False)
    found = metacells.principal_components(csr_array(values))
    np.testing.assert_allclose(10 * pdist(found), pdist((left * singular)[:, :30]))


@pytest.mark.parametrize("n_axes", [2, 3])
def test_bumps_give_the_gaussian_kernel(n_axes):
    xy = np.random.default_rng(0).uniform(-20, 20, (300, n_axes))
    basis = poisson.bumps(xy, 7.0).toarray()
    np.testing.assert_allclose(basis @ basis.T, gaussian(xy, 7.0), atol=0.04)


def spatial_counts(rng, n_cells, n_genes, bandwidth, spatial=0.4, own=0.2):
    xy, depth = rng.uniform(size=(n_cells, 2)), rng.lognormal(1, 0.3, n_cells)
    root = np.linalg.cholesky(gaussian(xy, bandwidth) + 1e-6 * np.eye(n_cells))
    field, noise = rng.normal(size=(2, n_cells, n_genes))
    return rng.poisson(depth[:, None] * np.exp(np.sqrt(spatial) * root @ field + np.sqrt(own) * noise)), xy, depth


def test_moments_recover_both_variances():
    cells = one_section(*spatial_counts(np.random.default_rng(0), 1500, 40, 0.04))
    spatial, own = poisson.variances(cells, 0.04)
    # The gene's mean takes up a little of the field.
    assert (spatial.mean(), own.mean()) == pytest.approx((0.4, 0.2), rel=0.15)


def test_cell_effects_are_the_mode_of_the_dense_model():
    counts, xy, depth = spatial_counts(np.random.default_rng(0), 200, 1, 0.15)
    precision = np.linalg.inv(0.4 * gaussian(xy, 0.15) + 0.2 * np.eye(200))

    def loss(point):
        log_mean, pull = np.log(depth) + point[0] + point[1:], precision @ point[1:]
        excess = np.exp(log_mean) - counts[:, 0]
        value = np.exp(log_mean).sum() - counts[:, 0] @ log_mean + point[1:] @ pull / 2
        return value, np.append(excess.sum(), excess + pull)

    expected = 0.2 * precision @ optimize.minimize(loss, np.zeros(201), jac=True, method="L-BFGS-B").x[1:]
    found = poisson.fit(counts.astype(float), depth, poisson.bumps(xy, 0.15), np.array([0.4]), np.array([0.2]))
    np.testing.assert_allclose(found[:, 0], expected, atol=0.02)


def test_published_effects_are_filtered_again_at_the_published_bandwidth():
    counts, xy, depth = spatial_counts(np.random.default_rng(0), 200, 1, 0.1)
    cells = one_section(counts, xy, depth)
    expected = (pdist(xy).min() / 2) ** (5 / 9) * (2 * pdist(xy).max()) ** (4 / 9)
    assert poisson.published_bandwidth(cells) == pytest.approx(expected)
    once, twice = (poisson.cell_effects(cells, 0.1, filter_twice=again) for again in (False, True))
    spatial, own = poisson.variances(cells, 0.1)
    expected = own * np.linalg.solve(spatial * gaussian(xy, 0.1) + own * np.eye(200), once)
    assert np.abs(twice - expected).max() < 0.2 * np.abs(once - expected).max()


def test_factors_part_what_is_shared_from_what_is_not():
    rng = np.random.default_rng(0)
    shared, specific = rng.normal(0, 0.25, (30, 2)), rng.normal(0, 0.25, (3, 30, 1))
    correlations = shared @ shared.T + specific @ specific.mT
    correlations[:, range(30), range(30)] = 1
    correlations[0, 0] = correlations[0, :, 0] = 0  # Gene 0 is not seen in one cluster.
    found = fit_factors(correlations, np.full(3, 5000), 10)
    np.testing.assert_allclose(found.shared @ found.shared.T, shared @ shared.T, atol=0.02)
    np.testing.assert_allclose(found.network(1, with_noise=True), correlations[1], atol=0.02)


def test_shared_factors_survive_many_small_clusters():
    rng, sizes = np.random.default_rng(0), np.array([900, 600] + [30] * 12)
    loading = np.repeat([0.4, 0], 15)
    cells = [rng.normal(size=(n, 1)) * loading + rng.normal(0, np.sqrt(1 - loading**2), (n, 30)) for n in sizes]
    found = fit_factors(np.array([np.corrcoef(each.T) for each in cells]), sizes, 10)
    np.testing.assert_allclose(found.shared @ found.shared.T, np.outer(loading, loading), atol=0.07)


def test_factors_shrink_sampling_noise():
    correlations = np.array([np.corrcoef(each) for each in np.random.default_rng(0).normal(size=(2, 40, 300))])
    network = fit_factors(correlations, np.full(2, 300), 10).network(None, with_noise=True)
    edges = np.triu_indices(40, 1)
    assert network[edges].std() < 0.3 * correlations.mean(axis=0)[edges].std()
