import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import outside_file
from lifelines import CoxPHFitter

import scspatialde as ssd

QUICK = {"n_draws": 100, "n_chains": 2, "n_resamples": 20}
OUTCOMES = {
    "continuous": {"outcome": "score"},
    "binary": {"outcome": "relapse"},
    "survival": {"duration": "months", "event": "died"},
}
each_outcome = pytest.mark.parametrize("outcome", OUTCOMES.values(), ids=OUTCOMES)


@pytest.fixture
def cohort():
    return ssd.datasets.network_cohort(n_subjects=60, n_genes=16)


def fit(cohort, **options):
    ssd.tl.bsnmani(cohort, **QUICK | options)
    return cohort


def matched(cohort):
    """The fitted subnetwork of each true one."""
    return np.abs(cohort.varm["true_subnetworks"].T @ cohort.varm["bsnmani"]).argmax(axis=1)


@pytest.mark.parametrize(
    ("n_genes", "n_subnetworks", "noise"), [(8, 1, 0.05), (20, 2, 0.3), (30, 5, 0.1), (90, 4, 0.3)]
)
def test_subnetworks_their_number_and_loadings_are_recovered(n_genes, n_subnetworks, noise, caplog):
    cohort = fit(ssd.datasets.network_cohort(n_genes=n_genes, n_subnetworks=n_subnetworks, noise=noise), n_draws=200)
    assert cohort.varm["bsnmani"].shape[1] == n_subnetworks
    np.testing.assert_allclose(cohort.varm["bsnmani"][:, matched(cohort)], cohort.varm["true_subnetworks"], atol=0.06)
    np.testing.assert_allclose(
        cohort.obsm["X_bsnmani"][:, matched(cohort)].mean(axis=0), cohort.obsm["true_loadings"].mean(axis=0), rtol=0.08
    )
    assert cohort.uns["bsnmani"]["params"]["sampler"] == ("hamiltonian" if n_genes > 64 else "gibbs")
    assert not caplog.records


def test_the_published_zero_diagonal_shrinks_the_loadings(cohort):
    ratio = (
        fit(cohort, variant="published", n_subnetworks=3).obsm["X_bsnmani"].mean() / cohort.obsm["true_loadings"].mean()
    )
    assert 0.6 < ratio < 0.85


def test_the_published_variant_matches_the_authors_program():
    reference = np.load(outside_file("../reference/bsnmani_small.npz"))
    cohort = ssd.pp.cohort_from_networks(reference["Y"], subjects=range(40), genes=range(20))
    ssd.tl.bsnmani(cohort, variant="published", n_subnetworks=3)
    overlap = reference["ref_zerodiag_U_mean"].T @ cohort.varm["bsnmani"]
    order = np.abs(overlap).argmax(axis=1)
    error = cohort.varm["bsnmani"][:, order] * np.sign(overlap[range(3), order]) - reference["ref_zerodiag_U_mean"]
    assert np.abs(error / reference["ref_zerodiag_U_sd"]).max() < 0.6
    error = cohort.obsm["X_bsnmani"][:, order] - reference["ref_zerodiag_lambda_mean"]
    assert np.abs(error / reference["ref_zerodiag_lambda_sd"]).max() < 0.25


def test_intervals_cover_the_subnetworks_when_edges_are_dependent():
    rng, covered, narrow = np.random.default_rng(0), [], []
    for seed in range(5):
        cohort = ssd.datasets.network_cohort(n_subjects=40, n_genes=24, n_subnetworks=2, noise=0.02, rng=seed)
        u, tilts = cohort.varm["true_subnetworks"], rng.normal(0, 0.15, (40, 24))
        cohort.obsm["network"] += tilts[:, :, None] * u[:, 0] + tilts[:, None] * u[:, :1]
        table = ssd.get.subnetworks(fit(cohort, n_subnetworks=2, n_resamples=60))
        table = table[table["subnetwork"] == f"subnetwork_{matched(cohort)[0] + 1}"]
        covered.append((table["low"] < u[:, 0]) & (u[:, 0] < table["high"]))
        narrow.append(np.abs(table["weight"] - u[:, 0]) < 1.96 * table["posterior_sd"])
    assert np.mean(covered) > 0.88
    assert np.mean(narrow) < 0.7


@each_outcome
@pytest.mark.parametrize("joint", [True, False])
def test_effects_are_found_per_standard_deviation(outcome, joint):
    cohort = fit(
        ssd.datasets.network_cohort(n_subjects=400, n_genes=20), covariates=["age", "sex"], joint=joint, **outcome
    )
    table = ssd.get.coefficients(cohort).iloc[[*matched(cohort), 3, 4]]
    truth = np.array([2**0.5, -(2**0.5), 0, 0.5 / 9, 0])
    assert (np.abs(table["estimate"] - truth) < 3 * table["se"]).all()
    assert (table["se"] < [0.25, 0.25, 0.25, 0.03, 0.4]).all()
    assert table["r_hat"].max() < 1.1
    for ratio in {"odds_ratio", "hazard_ratio"} & set(table):
        np.testing.assert_allclose(table[[ratio, f"{ratio}_low"]], np.exp(table[["estimate", "low"]]))


def test_the_check_of_proportional_hazards_finds_crossing_ones():
    cohort = ssd.datasets.network_cohort(n_subjects=300, n_genes=12, signal=0)
    male = cohort.obs["sex"] == "male"
    cohort.obs["months"], cohort.obs["died"] = np.random.default_rng(0).weibull(np.where(male, 0.6, 3)), True
    check = ssd.get.coefficients(fit(cohort, covariates=["age", "sex"], **OUTCOMES["survival"])).set_index("term")
    assert check.loc["sex: male vs female", "ph_pval"] < 1e-6
    assert check.loc["age", "ph_pval"] > 0.01


def test_the_check_of_proportional_hazards_ignores_the_order_of_tied_subjects():
    cohort = ssd.datasets.network_cohort(n_subjects=150, n_genes=8, n_subnetworks=1, signal=0)
    cohort.obs["months"] = np.ceil(cohort.obs["months"] / 60)
    as_given, by_age = (
        ssd.get.coefficients(fit(each.copy(), covariates="age", **OUTCOMES["survival"]))["ph_pval"]
        for each in (cohort, cohort[cohort.obs.sort_values("age").index])
    )
    np.testing.assert_allclose(by_age, as_given, rtol=0.01)


def test_units_diagonals_and_threads_change_nothing(cohort):
    expected = ssd.get.coefficients(fit(cohort.copy(), outcome="score", covariates="age"))
    cohort.obsm["network"] *= 1e-4
    np.einsum("ijj->ij", cohort.obsm["network"])[:] = np.inf
    cohort.obs["score"] *= 1000
    found = ssd.get.coefficients(fit(cohort, outcome="score", covariates="age", n_jobs=1))
    np.testing.assert_allclose(found["estimate"] / 1000, expected["estimate"], atol=0.02, rtol=0.02)


def test_centring_finds_what_differs_under_a_large_shared_network(cohort):
    shared = np.random.default_rng(0).normal(0, 3, (16, 16))
    cohort.obsm["network"] += shared + shared.T
    fit(cohort, center=True, outcome="score")
    assert np.abs(cohort.varm["true_subnetworks"].T @ cohort.varm["bsnmani"]).max(axis=1).min() > 0.97
    ssd.tl.predict(cohort, cohort)
    np.testing.assert_allclose(cohort.obsm["predict"].iloc[:, :-1], cohort.obsm["X_bsnmani"], atol=1e-9)


def test_surplus_subnetworks_are_named(cohort, caplog):
    fit(cohort, n_subnetworks=6, n_draws=300)
    assert "do not determine" in caplog.text
    assert any(f"subnetwork_{number + 1}" in caplog.text for number in set(range(6)) - set(matched(cohort)))


def test_separation_and_gaps_give_finite_estimates(cohort):
    cohort.obs["marker"] = cohort.obs["relapse"].astype(float).mask(np.arange(60) < 7)
    table = ssd.get.coefficients(fit(cohort, outcome="relapse", covariates="marker")).set_index("term")
    assert 2 < table.loc["marker", "low"] < table.loc["marker", "high"] < 1e4
    assert cohort.uns["bsnmani"]["n_left_out"] == 7
    assert np.isfinite(cohort.obsm["X_bsnmani"]).all()


@pytest.mark.filterwarnings("ignore:.*zarr", "ignore:.*Zarr")
@pytest.mark.parametrize("form", ["h5ad", "zarr"])
@pytest.mark.parametrize(
    "options", [{}, *({"covariates": ["age", "grade"]} | each for each in OUTCOMES.values())], ids=str
)
def test_a_saved_fit_predicts_for_new_subjects(tmp_path, form, options):
    cohort = ssd.datasets.network_cohort(n_subjects=120, n_genes=16)
    cohort.obs["grade"] = pd.Categorical(np.resize(["None", "T/NK", "$x$"], 120))
    known, new = fit(cohort[:80].copy(), **options), cohort[80:].copy()
    ssd.tl.predict(new, known)
    expected = new.obsm["predict"]
    assert np.corrcoef(expected.iloc[:, matched(known)[0]], new.obsm["true_loadings"][:, 0])[0, 1] > 0.97
    if options:
        assert expected["prediction"].corr(new.obs["true_risk"], method="spearman") > 0.85

    getattr(known[:5, :3].copy(), f"write_{form}")(tmp_path / "fit")
    loaded, other = getattr(ad, f"read_{form}")(tmp_path / "fit"), new[::3, ::-1].copy()
    other.obs = other.obs[["age", "grade"]]
    ssd.tl.predict(other, loaded)
    pd.testing.assert_frame_equal(other.obsm["predict"], expected[::3])
    assert ssd.get.subnetworks(loaded)["weight"].tolist() == loaded.varm["bsnmani"].T.ravel().tolist()


def test_prediction_refuses_what_does_not_fit(cohort):
    fit(cohort, outcome="score", covariates=["sex"])
    with pytest.raises(ValueError, match=r"lacks 1 of the fit's 16 genes: \['gene0'\]"):
        ssd.tl.predict(cohort[:, 1:].copy(), cohort)
    new = cohort[:2].copy()
    new.obs["sex"] = ["M", None]
    with pytest.raises(ValueError, match=r"not seen these levels: \{'sex': \['M'\]\}"):
        ssd.tl.predict(new, cohort)
    with pytest.raises(KeyError, match=r"tl\.bsnmani"):
        ssd.tl.predict(cohort, ssd.datasets.network_cohort())
    new.obs["sex"] = ["male", None]
    ssd.tl.predict(new, cohort)
    assert new.obsm["predict"]["prediction"].isna().tolist() == [False, True]


@pytest.mark.parametrize("rounding", [np.floor, np.ceil])
def test_coarse_times_give_coxs_hazard_ratios(rounding):
    cohort = ssd.datasets.network_cohort(n_subjects=300, n_genes=12, signal=1)
    cohort.obs["months"] = rounding(cohort.obs["months"] / 36)
    table = ssd.get.coefficients(fit(cohort, **OUTCOMES["survival"]))[:3]
    loadings = cohort.obsm["X_bsnmani"] / cohort.obsm["X_bsnmani"].std(axis=0)
    data = pd.DataFrame(loadings, index=cohort.obs_names).join(cohort.obs[["months", "died"]])
    assert (
        np.abs(table["estimate"] - CoxPHFitter().fit(data, "months", "died").params_.to_numpy()) < table["se"]
    ).all()


def test_a_covariate_that_goes_with_a_loading_gets_none_of_its_effect():
    rng, found = np.random.default_rng(0), []
    for seed in range(15):
        cohort = ssd.datasets.network_cohort(n_subjects=50, n_genes=20, n_subnetworks=4, rng=seed)
        trait = cohort.obsm["true_loadings"][:, 0] / cohort.obsm["true_loadings"][:, 0].std()
        cohort.obs["proxy"], cohort.obs["y"] = trait + 0.75 * rng.normal(size=50), trait + 1.5 * rng.normal(size=50)
        found.append(ssd.get.coefficients(fit(cohort, outcome="y", covariates="proxy"))["estimate"].iloc[-2])
    assert abs(np.mean(found)) < 0.17


def test_one_extreme_subject_makes_no_finding():
    cohort = ssd.datasets.network_cohort(n_subjects=40, n_genes=10, n_subnetworks=1, signal=0)
    cohort.obsm["network"][0] *= 4
    cohort.obs.iloc[0, cohort.obs.columns.get_loc("score")] = 8
    row = ssd.get.coefficients(fit(cohort, outcome="score", n_subnetworks=1, n_resamples=100)).iloc[0]
    assert row["estimate"] > 4 * row["posterior_sd"]
    assert row["se"] > 2 * row["posterior_sd"]
    assert row["low"] < 0


def test_results_follow_renamed_genes(cohort):
    expected = ssd.get.subnetworks(fit(cohort, outcome="score"))
    cohort.var_names = cohort.var_names.str.upper()
    pd.testing.assert_frame_equal(ssd.get.subnetworks(cohort), expected.assign(gene=expected["gene"].str.upper()))
    ssd.tl.predict(cohort, cohort)
    np.testing.assert_allclose(cohort.obsm["predict"].iloc[:, :-1], cohort.obsm["X_bsnmani"])


def test_new_networks_must_be_built_as_the_fitted_ones(caplog):
    cells, keys = (
        ssd.datasets.patient_cohort(n_patients=12, n_genes=12),
        {"subject_key": "patient", "library_key": "section"},
    )
    fitted = fit(ssd.pp.coexpression(cells, **keys), outcome="score", n_subnetworks=1)
    with pytest.raises(ValueError, match="`normalize='total'`, and the fitted ones 'log'"):
        ssd.tl.predict(ssd.pp.coexpression(cells, normalize="total", **keys), fitted)
    ssd.tl.predict(ssd.pp.coexpression(cells[cells.obs["patient"] == cells.obs["patient"].iloc[0]], **keys), fitted)
    assert "bandwidth" not in caplog.text
    ssd.tl.predict(
        ssd.pp.coexpression(cells, bandwidth=2 * fitted.uns["bsnmani"]["builder"]["bandwidth"], **keys), fitted
    )
    assert "bandwidth" in caplog.text
