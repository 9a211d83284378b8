import anndata as ad
import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import load, outside_file
from lifelines.statistics import multivariate_logrank_test
from sklearn.metrics import roc_auc_score

import scspatialde as ssd

SURVIVAL = {"duration": "months", "event": "died"}


@pytest.fixture
def cohort():
    return ssd.datasets.network_cohort(n_subjects=60, n_genes=12)


def validate(cohort, **options):
    ssd.tl.cross_validate(cohort, **options)
    return ssd.get.performance(cohort).set_index(["metric", "model"])


@pytest.mark.parametrize(
    ("outcome", "metric", "least"),
    [({"outcome": "score"}, "r2", 0.7), ({"outcome": "relapse"}, "auc", 0.8), (SURVIVAL, "c_index", 0.78)],
)
def test_networks_beat_covariates_and_mean_expression(outcome, metric, least):
    cohort = ssd.datasets.network_cohort(n_subjects=150, n_genes=16)
    cohort.X = np.random.default_rng(0).normal(size=cohort.shape)
    scores = validate(cohort, covariates=["age", "sex"], **outcome).loc[metric]
    assert scores.index.tolist() == ["bsnmani", "covariates", "mean_expression", "lasso", "elastic_net"]
    assert scores.loc["bsnmani", "score"] > least
    assert (scores.loc[["covariates", "mean_expression"], "gain_low"] > 0).all()
    assert (scores.loc[["lasso", "elastic_net"], "score"] > least - 0.1).all()
    np.testing.assert_allclose(scores["gain"][1:], scores["score"].iloc[0] - scores["score"][1:])
    assert cohort.obsm["cross_validate"]["bsnmani"].corr(cohort.obs["true_risk"], method="spearman") > 0.9


def test_a_fold_learns_nothing_from_its_held_out_subjects(cohort):
    cohort.X, options = cohort.obsm["network"][:, 0].copy(), {"covariates": ["age"], "center": True, **SURVIVAL}
    validate(cohort, **options)
    fold, expected = cohort.uns["cross_validate"]["subjects"]["fold"].to_numpy(), cohort.obsm["cross_validate"]
    witness, *others = np.flatnonzero(fold == 0)
    cohort.obsm["network"][others] *= -30
    cohort.X[others] += 100
    cohort.obs.iloc[others, cohort.obs.columns.get_indexer(["age", "months"])] *= 50
    validate(cohort, **options)
    pd.testing.assert_series_equal(cohort.obsm["cross_validate"].iloc[witness], expected.iloc[witness])
    assert (cohort.obsm["cross_validate"] != expected)[fold > 0].any().all()


def test_noise_scores_at_chance_within_folds_and_below_it_pooled():
    rng, found = np.random.default_rng(0), {5: [], "leave_one_out": []}
    cohort = ssd.datasets.network_cohort(n_subjects=27, n_genes=8, n_subnetworks=1)
    for _ in range(20):
        cohort.obs["case"], cohort.obs["noise"] = rng.permutation(27) < 10, rng.normal(size=27)
        for n_folds, rows in found.items():
            rows.append(
                validate(cohort, outcome="case", covariates="noise", n_folds=n_folds, baselines=()).loc["auc"].iloc[0]
            )
    within, pooled = (pd.DataFrame(rows) for rows in found.values())
    assert within["score"].mean() == pytest.approx(0.5, abs=0.07)
    assert (within["low"] > 0.5).sum() <= 2
    assert pooled["score"].mean() < 0.44
    assert pooled["score"].iloc[-1] == pytest.approx(
        roc_auc_score(cohort.obs["case"], cohort.obsm["cross_validate"]["bsnmani"])
    )


def test_risk_groups_and_their_test(cohort):
    validate(cohort, baselines=(), **SURVIVAL)
    obs, test = cohort.obs, cohort.uns["cross_validate"]["log_rank"]
    assert test["chi_square"] == pytest.approx(
        multivariate_logrank_test(obs["months"], obs["cross_validate_risk"], obs["died"]).test_statistic
    )
    assert test["pval"] == 0.001
    assert obs.groupby("cross_validate_risk", observed=True)["true_risk"].mean().diff()["high"] > 2

    pvalues = []
    for seed in range(12):
        obs[["months", "died"]] = obs[["months", "died"]].sample(frac=1, random_state=seed).set_axis(obs.index)
        validate(cohort, baselines=(), **SURVIVAL)
        pvalues.append(cohort.uns["cross_validate"]["log_rank"]["pval"])
    assert 0.25 < np.mean(pvalues) < 0.75
    validate(cohort, baselines=(), outcome="score")
    assert "cross_validate_risk" not in cohort.obs


def test_each_fold_chooses_the_network_that_predicts(cohort):
    cohort.obsm["other"] = ssd.datasets.network_cohort(n_subjects=60, n_genes=12, rng=1).obsm["network"]
    validate(cohort, outcome="score", network_key=["other", "network"], baselines="lasso")
    assert cohort.uns["cross_validate"]["folds"]["network_key"].tolist() == ["network"] * 5


def test_order_and_threads_change_nothing_and_results_follow_the_subjects(cohort, tmp_path):
    cohort.obs.loc[cohort.obs_names[:4], "age"] = np.nan
    expected, shuffled = validate(cohort, outcome="relapse", covariates="age"), cohort[::-1, ::-1].copy()
    pd.testing.assert_frame_equal(
        validate(shuffled, outcome="relapse", covariates="age", n_jobs=1), expected, atol=0.02
    )
    shuffled.write_h5ad(tmp_path / "cohort.h5ad")
    loaded = ad.read_h5ad(tmp_path / "cohort.h5ad")[cohort.obs_names]
    np.testing.assert_allclose(
        loaded.obsm["cross_validate"]["bsnmani"], cohort.obsm["cross_validate"]["bsnmani"], atol=1e-3
    )
    assert loaded.obsm["cross_validate"]["bsnmani"].isna().tolist() == [True] * 4 + [False] * 56
    assert len(ssd.get.performance(loaded)) == len(expected)


@pytest.mark.parametrize(
    ("levels", "positive"),
    [
        ([0, 1], None),
        ([0.0, 1.0], None),
        (["no", "Yes "], None),
        (["ALIVE", "dead"], None),
        (["FALSE", "TRUE"], None),
        ([1, 2], 2),
        ([1, 0], 0),
        (["No dementia", "Dementia"], "Dementia"),
    ],
)
def test_spellings_of_a_binary_outcome(cohort, levels, positive):
    expected = validate(cohort, outcome="relapse", baselines=())
    cohort.obs["relapse"] = np.array(levels)[cohort.obs["relapse"].astype(int)]
    pd.testing.assert_frame_equal(validate(cohort, outcome="relapse", positive=positive, baselines=()), expected)


def test_mixed_letter_case_is_one_level(cohort):
    expected = validate(cohort, outcome="relapse", baselines=())
    cohort.obs["relapse"] = np.where(cohort.obs["relapse"], np.resize(["yes", "Yes"], 60), "no")
    pd.testing.assert_frame_equal(validate(cohort, outcome="relapse", baselines=()), expected)


def spoil(name, value):
    def change(cohort):
        cohort.obsm["network"][3, 1, 2] = value

    return pytest.param(change, {"outcome": "score"}, name, id=name)


def column(values, options, message):
    def change(cohort):
        cohort.obs["x"] = cohort.obs["Censored"] = cohort.obs["alive"] = np.resize(values, cohort.n_obs)

    return pytest.param(change, options, message, id=message)


@pytest.mark.parametrize("tool", [ssd.tl.bsnmani, ssd.tl.cross_validate])
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        spoil("'patient003' is not symmetric", 5.0),
        spoil("'patient003' has 1 NaN", np.nan),
        column([1], {"outcome": "x"}, "one class"),
        column(["mild"], {"outcome": "x"}, "has one class"),
        column([1, 2], {"outcome": "x"}, "Pass it as `positive`"),
        column(["a", "b", "c"], {"outcome": "x"}, "only with two levels"),
        column([0], {"duration": "months", "event": "x"}, "has 0 events"),
        column([0, 1], {"duration": "months", "event": "Censored"}, "which value .* is the event"),
        column([0, 1], {"duration": "months", "event": "alive"}, "obs..alive.* is the event"),
        column(["yes", "no", "unknown"], {"outcome": "x", "positive": "yes"}, "more than two values"),
        column([-1, 5], {"duration": "x", "event": "died"}, "none negative"),
        column([np.inf, 1, 2], {"outcome": "score", "covariates": ["x"]}, "finite numbers"),
        column([3], {"outcome": "score", "covariates": ["x"]}, "in every subject"),
        column([*map(str, range(60, 90)), "90+"], {"outcome": "score", "covariates": ["x"]}, "Make it numeric"),
        column([1, 2] + [np.nan] * 58, {"outcome": "score", "covariates": ["x"]}, "Only 2 subjects"),
        column([0], {"outcome": "score", "covariates": ["score"]}, "part of the outcome"),
        column([0], {"duration": "months"}, "both `duration` and `event`"),
        column([0], {"outcome": "score", "n_subnetworks": 12}, "at most 11"),
        column(
            [0], {"outcome": "score", "key_added": "true_loadings", "network_key": "?"}, "something else|No networks"
        ),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(cohort, tool, change, options, message):
    def state():
        return joblib.hash([cohort.obs.to_csv(), dict(cohort.obsm), dict(cohort.varm), sorted(cohort.uns)])

    change(cohort)
    before = state()
    with pytest.raises((ValueError, KeyError), match=message):
        tool(cohort, **options)
    assert state() == before


@pytest.mark.parametrize(
    ("networks", "subjects", "message"),
    [
        ([np.eye(3), np.eye(4)], "ab", r"'b' has the shape \(4, 4\)"),
        ([np.eye(3), np.tri(3)], "ab", "'b' is not symmetric"),
        ([np.eye(3) * np.nan, np.eye(3)], "ab", "'a' has 6 NaN"),
        ([np.eye(3)] * 2, "abc", "2 networks for 3 subjects"),
        ([np.eye(3)] * 2, "aa", "these repeat"),
    ],
)
def test_bad_networks_make_no_cohort(networks, subjects, message):
    with pytest.raises(ValueError, match=message):
        ssd.pp.cohort_from_networks(networks, subjects=list(subjects), genes=list("xyz"))


def test_labelled_networks_are_aligned_and_huge_ones_refused():
    network = pd.DataFrame([[0, 1, 2], [1, 0, 3], [2, 3, 0]], index=list("xyz"), columns=list("xyz"))
    cohort = ssd.pp.cohort_from_networks([network, network.iloc[::-1, [1, 0, 2]]], subjects=[1, 2], genes=list("xyz"))
    np.testing.assert_array_equal(ssd.get.networks(cohort[:, ["z", "x"]]), [[[0, 2], [2, 0]]] * 2)
    with pytest.raises(ValueError, match=r"need 596\.0 GB"):
        ssd.pp.cohort_from_networks([], subjects=range(200), genes=range(20_000))


def test_the_papers_networks_run_end_to_end():
    stored = np.load(outside_file("seaad_networks_smoothie.npz"))
    cohort = ssd.pp.cohort_from_networks(stored["networks"], subjects=stored["patient"], genes=stored["genes"])
    ssd.pp.add_clinical(cohort, outside_file("seaad_clinical.csv"), on="patient")
    options = {"outcome": "dementia", "covariates": ["atherosclerosis_score"], "n_subnetworks": 4}
    assert 0.45 < validate(cohort, n_folds="leave_one_out", baselines=(), **options).loc["auc", "score"].item() < 0.68
    ssd.tl.bsnmani(cohort, n_draws=200, n_resamples=30, **options)
    weights = ssd.get.subnetworks(cohort)
    assert weights["r_hat"].max() < 1.1
    assert 3 < (weights["se"] / weights["posterior_sd"]).median() < 7


def test_tumour_cells_to_survival():
    cohort = ssd.pp.coexpression(load("keren_tnbc_mibi"), subject_key="patient", library_key="image")
    ssd.pp.add_clinical(cohort, outside_file("keren_tnbc_clinical.csv"), on="patient")
    scores = validate(cohort, duration="os_days", event="os_event", covariates=["age"]).loc["c_index"]
    assert (scores["low"] < scores["score"]).all()
    assert cohort.obsm["cross_validate"].notna().all(axis=None)


def test_repeats_steady_the_scores():
    cohort = ssd.datasets.network_cohort(n_subjects=24, n_genes=8, n_subnetworks=1, signal=1)
    options = {"outcome": "relapse", "baselines": ()}
    once, often = (
        [validate(cohort, n_repeats=n, rng=seed, **options).loc["auc", "score"].item() for seed in range(6)]
        for n in (1, 10)
    )
    assert np.std(often) < 0.6 * np.std(once)
    assert len(cohort.uns["cross_validate"]["folds"]) == 50


def test_a_perfect_score_of_few_subjects_is_not_certain():
    cohort = ssd.datasets.network_cohort(n_subjects=10, n_genes=10, n_subnetworks=1, noise=0.01)
    loading = cohort.obsm["true_loadings"][:, 0]
    cohort.obs["case"] = loading > np.median(loading)
    auc = validate(cohort, outcome="case", baselines=()).loc["auc"].iloc[0]
    assert auc["score"] == 1
    assert auc["low"] < 0.6


def test_pooling_gives_no_gain_over_a_baseline_below_chance(cohort):
    scores = validate(cohort[:25].copy(), outcome="relapse", n_folds="leave_one_out", baselines="covariates").loc["auc"]
    assert scores.loc["covariates", "score"] == 0
    assert scores.loc["covariates", "gain"] == pytest.approx(scores.loc["bsnmani", "score"] - 0.5)


def test_wrongly_joined_cohorts_are_refused(cohort):
    with pytest.raises(ValueError, match="have the same network"):
        validate(ad.concat([cohort, cohort[:3]], index_unique="-", merge="same"), outcome="score")
    backwards = cohort[:, ::-1]
    other = ssd.pp.cohort_from_networks(ssd.get.networks(backwards), subjects=range(60), genes=backwards.var_names)
    with pytest.raises(ValueError, match="another order"):
        ssd.get.networks(ad.concat([cohort, other], merge="first"))


@pytest.mark.parametrize(("outcome", "metric"), [({"outcome": "relapse"}, "auc"), (SURVIVAL, "c_index")])
def test_networks_that_only_track_depth_predict_nothing(outcome, metric):
    cohort = ssd.datasets.network_cohort(n_subjects=150, n_genes=8, n_subnetworks=1, signal=3)
    loading = cohort.obsm["true_loadings"][:, 0]
    depth = (cohort.obs["true_risk"] / cohort.obs["true_risk"].std()).to_numpy()
    cohort.obs["mean_total"], cohort.obs["n_cells"] = 100 * 2**depth, 500
    # Each subject gets another's network, to which depth adds.
    pattern = np.outer(*2 * [cohort.varm["true_subnetworks"][:, 0]])
    cohort.obsm["network"] = cohort.obsm["network"][::-1] + 2 * loading.std() * depth[:, None, None] * pattern
    for adjust in None, False:
        scores = validate(cohort, baselines="lasso", adjust_technical=adjust, **outcome).loc[metric]
        assert (scores["low"] > 0.5).tolist() == [adjust is False] * 2
        options = {"n_subnetworks": 1, "n_draws": 100, "n_chains": 2, "n_resamples": 20, "adjust_technical": adjust}
        ssd.tl.bsnmani(cohort, **options, **outcome)
        table = ssd.get.coefficients(cohort).set_index("term")
        assert ("log2(mean_total)" in table.index) == (adjust is None)
        assert (table.loc["subnetwork_1", "low"] > 0) == (adjust is False)


def test_predictions_need_no_technical_columns(cohort):
    new = cohort.copy()
    cohort.obs["n_cells"] = 1000 * np.exp(cohort.obs["score"] / 4 + np.random.default_rng(0).normal(size=60))
    ssd.tl.bsnmani(cohort, outcome="score", covariates="age", n_draws=100, n_chains=2, n_resamples=0)
    assert ssd.get.coefficients(cohort)["term"].tolist()[-3:] == ["age", "log2(n_cells)", "intercept"]
    ssd.tl.predict(new, cohort)
    assert new.obsm["predict"]["prediction"].corr(new.obs["score"]) > 0.8
    assert new.obsm["predict"]["prediction"].mean() == pytest.approx(new.obs["score"].mean(), abs=0.01)
