"""What the networks hold: agreement with the original programs, known truth and real cohorts."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import load, outside_file
from lifelines.utils import concordance_index
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import scspatialde as ssd


def build(adata, **options):
    return ssd.pp.coexpression(adata, **{"subject_key": "patient", "library_key": "section"} | options)


def one_patient(values, xy=None):
    adata = AnnData(values, obsm=None if xy is None else {"spatial": xy})
    adata.obs[["patient", "section"]] = "only"
    return adata


def edges(network):
    return network[np.triu_indices(len(network), 1)]


def module_edges(cohort, module):
    inside = ssd.get.networks(cohort[:, cohort.var["module"] == module])
    return np.array([edges(network).mean() for network in inside])


@pytest.mark.parametrize(
    ("expected", "options"),
    [
        ("corr_min40", {"variant": "published"}),
        ("corr_min40_zero_rows_dropped", {"bandwidth": 40, "target_sum": 1e3, "min_neighbors": 40}),
        ("corr_min1", {"bandwidth": 40, "target_sum": 1e3, "min_neighbors": 1}),
        ("grid_corr", {"variant": "published", "min_neighbors": 1, "grid": True}),
    ],
)
def test_smoothie_equals_the_original(expected, options):
    reference = np.load(outside_file("../reference/smoothie_small.npz"))
    cohort = build(one_patient(reference["counts"], reference["xy"]), **options)
    np.testing.assert_allclose(edges(cohort.obsm["network"][0]), edges(reference[expected]), atol=1e-5)
    np.testing.assert_allclose(cohort.X[0], reference["lognorm"].mean(axis=0), rtol=1e-5)


@pytest.mark.parametrize(
    ("expected", "options"),
    [("pearson", {}), ("bicor", {"correlation": "bicor"})]
    + [
        (f"{short}6_{name}", {"output": output, "network_type": name.split("_")[-1], "power": 6})
        for short, output in [("adj", "adjacency"), ("tom", "tom")]
        for name in ["unsigned", "signed", "signed_hybrid"]
    ],
)
def test_wgcna_equals_the_original(expected, options):
    reference = np.load(outside_file("../reference/wgcna_small.npz"))
    cohort = build(one_patient(reference["X"]), method="wgcna", **options)
    np.testing.assert_allclose(cohort.obsm["network"][0], reference[expected], atol=1e-10)


def test_wgcna_falls_back_to_the_customary_power():
    reference = np.load(outside_file("../reference/wgcna_small.npz"))
    cohort = build(one_patient(reference["X"]), method="wgcna", output="tom")
    np.testing.assert_allclose(cohort.obsm["network"][0], reference["tom6_unsigned"], atol=1e-10)
    assert cohort.uns["coexpression"]["scale_free"] is False


def test_published_wgcna_is_fishers_z_of_log_normalised_counts():
    counts = np.random.default_rng(0).poisson(5, (80, 6))
    logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    cohort = build(one_patient(counts), method="wgcna", variant="published")
    np.testing.assert_allclose(cohort.obsm["network"][0], np.arctanh(np.corrcoef(logs.T) - np.eye(6)), atol=1e-12)


@pytest.fixture(scope="module")
def patients():
    return ssd.datasets.patient_cohort(n_patients=16, n_genes=20)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grid": True},
        {"method": "wgcna"},
        {"method": "hdwgcna"},
        {"method": "hdwgcna", "metacell_space": "pca", "cluster_key": "cell_type", "correlation": "bicor"},
        {"method": "spacex", "cluster_key": "cell_type"},
    ],
    ids=str,
)
def test_edges_track_each_patients_modules(patients, options):
    cohort = build(patients, **options)
    for module, strength in enumerate(patients.uns["module_strength"].T):
        assert np.corrcoef(module_edges(cohort, module), strength)[0, 1] > 0.75
        assert module_edges(cohort, module).mean() > module_edges(cohort, -1).mean() + 0.12


def test_simulated_outcomes_follow_modules_and_not_means():
    cells = ssd.datasets.patient_cohort(n_patients=200, n_sections=1, n_cells=200, n_genes=15)
    cohort = build(cells, method="wgcna")
    risk, obs = module_edges(cohort, 0) - module_edges(cohort, 1), cohort.obs
    assert roc_auc_score(obs["relapse"], risk) > roc_auc_score(obs["relapse"], obs["true_risk"]) - 0.1 > 0.65
    assert concordance_index(obs["months"], -risk, obs["died"]) > 0.72
    assert np.corrcoef(obs["score"], risk)[0, 1] > 0.65
    assert pd.DataFrame(cohort.X).corrwith(pd.Series(obs["true_risk"].to_numpy())).abs().max() < 0.25


def test_metacells_recover_a_spatial_network_from_sparse_counts():
    cells = ssd.datasets.patient_cohort(n_patients=1, n_sections=1, n_cells=8000, mean_count=0.4)
    module = cells.var["module"].to_numpy()
    truth = np.equal.outer(module, module) * np.append(cells.uns["module_strength"], 0)[module]
    found, plain = (edges(build(cells, method=name).obsm["network"][0]) for name in ("hdwgcna", "wgcna"))
    assert np.corrcoef(found, edges(truth))[0, 1] > 0.75
    assert found[edges(truth) > 0].mean() > 3 * plain[edges(truth) > 0].mean()
    overlap = edges(build(cells, method="hdwgcna", output="tom").obsm["network"][0])
    assert roc_auc_score(edges(truth) > 0.3, overlap) > 0.95


def test_spacex_recovers_shared_and_cluster_networks_under_a_spatial_pattern():
    rng, n_cells, n_genes = np.random.default_rng(0), 4500, 30
    xy, cluster = rng.uniform(size=(n_cells, 2)), rng.integers(3, size=n_cells)
    shared, specific = rng.normal(0, 0.25, (n_genes, 2)), rng.normal(0, 0.3, (3, n_genes))
    own = rng.normal(size=(n_cells, 2)) @ shared.T + rng.normal(size=(n_cells, 1)) * specific[cluster]
    fields = np.exp(-cdist(xy, rng.uniform(size=(60, 2)), "sqeuclidean") / 0.15**2) @ rng.normal(size=(60, 3))
    pattern = fields / fields.std(axis=0) @ rng.normal(0, 0.4, (3, n_genes))
    volume = rng.lognormal(1, 0.4, n_cells)
    cells = one_patient(rng.poisson(volume[:, None] * np.exp(own + pattern)), xy)
    cells.obs["type"], cells.obs["volume"] = np.array(["A", "B", "NK/T"])[cluster], volume

    def agreement(network, truth):
        return np.corrcoef(edges(network[0]), edges(truth))[0, 1]

    options = {"method": "spacex", "cluster_key": "type", "size_factor_key": "volume"}
    cohort = build(cells, cluster_networks=True, **options)
    assert agreement(cohort.obsm["network"], shared @ shared.T) > 0.9
    assert agreement(build(cells, variant="published", **options).obsm["network"], shared @ shared.T) > 0.6
    assert agreement(build(cells, method="wgcna", size_factor_key="volume").obsm["network"], shared @ shared.T) < 0.6
    key = cohort.uns["coexpression"]["clusters"].set_index("cluster").loc["NK/T", "network_key"]
    assert agreement(ssd.get.networks(cohort, key) - cohort.obsm["network"], np.outer(specific[2], specific[2])) > 0.85


def test_keren_intensities():
    cells = load("keren_tnbc_mibi")
    cohort = build(cells, library_key="image")
    assert cohort.shape == (37, 36)
    assert cohort.uns["coexpression"]["params"]["normalize"] == "log"
    typical = pd.DataFrame(ssd.get.networks(cohort).mean(axis=0), cells.var_names, cells.var_names)
    assert typical.loc["CD3", "CD8"] > 0.5
    assert typical.loc["CD45", "Pan-Keratin"] < 0
    constant = cells.to_df().groupby(cells.obs["patient"], observed=True).std().to_numpy() == 0
    assert constant.any()
    np.testing.assert_array_equal((cohort.obsm["network"] != 0).sum(axis=2) == 1, constant)


def test_lung_phenotypes():
    cells = load("lung_vectra")
    cells = cells[cells.obs["patient"].cat.codes < 30]
    cohort = build(cells, library_key="image")
    np.testing.assert_allclose(cohort.X, cells.to_df().groupby(cells.obs["patient"], observed=True).mean(), atol=1e-6)
    typical = pd.DataFrame(ssd.get.networks(cohort).mean(axis=0), cells.var_names, cells.var_names)
    assert typical.loc["CD4", "CD8"] > 0.1
    assert typical.loc["CK", "CD8"] < -0.2


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "wgcna"}, {"method": "wgcna", "correlation": "bicor"}, {"method": "hdwgcna"}, {"method": "spacex"}],
    ids=str,
)
def test_a_deeper_section_makes_no_edges(options):
    rng, deep = np.random.default_rng(0), np.repeat([False, True], 1500)
    counts = rng.poisson(rng.gamma(3, np.where(deep, 6, 2)[:, None], (3000, 12)))
    adata = one_patient(counts, rng.random((3000, 2)))
    adata.obs["section"] = np.where(deep, "deep", "shallow")
    assert abs(edges(ssd.get.networks(build(adata, **options))[0]).mean()) < 0.03


def test_the_published_variant_pools_sections():
    values = np.random.default_rng(0).normal(size=(200, 4)) + np.repeat([0, 3], 100)[:, None]
    adata, options = one_patient(values), {"method": "wgcna", "normalize": "none", "output": "correlation"}
    adata.obs["section"] = np.repeat(["a", "b"], 100)
    centred = values - pd.DataFrame(values).groupby(np.repeat([0, 1], 100)).transform("mean").to_numpy()
    for variant, expected in {"default": centred, "published": values}.items():
        network = ssd.get.networks(build(adata, variant=variant, **options))[0]
        np.testing.assert_allclose(edges(network), edges(np.corrcoef(expected.T)), atol=1e-6)


@pytest.mark.parametrize("method", ["smoothie", "wgcna", "hdwgcna"])
def test_pooled_sections_count_a_difference_in_staining(method):
    rng, section = np.random.default_rng(0), np.repeat([0, 1], 400)
    obs = pd.DataFrame({"patient": "a", "section": section}, index=np.arange(800).astype(str))
    counts = rng.poisson(5 + 15 * section[:, None], (800, 6))
    cells = AnnData(counts, obs=obs, obsm={"spatial": rng.random((800, 2))})
    keys = {"subject_key": "patient", "library_key": "section", "method": method}
    centred, pooled = (
        ssd.get.networks(ssd.pp.coexpression(cells, **keys, pool_sections=pool))[0][np.triu_indices(6, 1)].mean()
        for pool in (False, True)
    )
    assert abs(centred) < 0.15 < pooled
