"""Covariates, formulas, continuous conditions and their refusals."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_results, by_subject, calls, degman, fingerprint, run, thin
from statsmodels.formula.api import ols

import scspatialde as ssd


@pytest.fixture(scope="module")
def shared_batches():
    """Batches that change half of the genes, and hold the arms unevenly."""
    adata = ssd.datasets.tissue_study(n_subjects=6, n_cells=250, n_genes=150, mean_count=4)
    adata.obs["batch"] = by_subject(adata, list("aaaaab" + "abbbbb"))
    adata.obs["genotype"] = by_subject(adata, ["WT", "KO"] * 6)
    adata.obs["age"] = by_subject(adata, [31, 64, 45, 52, 70, 38, 41, 59, 66, 35, 48, 55])
    thin(adata, adata.obs["batch"] == "b", np.resize([1.5, 0, -1.5, 0], 150))
    return adata


@pytest.fixture
def batches(shared_batches):
    return shared_batches.copy()


@pytest.mark.parametrize("tool", [run, lambda adata, **options: degman(adata, subject_key="subject", **options)])
def test_a_batch_is_adjusted_for(batches, tool):
    in_batch = (np.arange(150) % 2 == 0) & ~batches.var["is_de"]
    assert tool(batches)["log2fc"][in_batch].abs().mean() > 0.8
    table = tool(batches, covariates="batch")
    assert table["log2fc"][in_batch].abs().mean() < 0.3
    true, false = calls(table, batches.var)
    assert true >= 5
    assert false <= 2


def test_estimates_are_those_of_least_squares_on_the_subjects(batches):
    table = run(batches, design="~ batch + age + genotype * condition", correct_composition=False)
    labels = batches.obs.groupby("subject", observed=True)[["batch", "age", "genotype"]].first()
    ssd.tl.contrast(batches, "condition:genotype", key_added="crossed")
    ssd.tl.contrast(batches, at={"genotype": "WT"}, key_added="wild")
    ssd.tl.contrast(batches, "age", key_added="age")
    found = {key: ssd.get.de_results(batches, key).set_index("gene") for key in ("crossed", "wild", "age")}
    assert found["crossed"]["contrast"].iloc[0] == "treated vs control by (WT vs KO)"
    assert found["wild"]["contrast"].iloc[0] == "treated vs control at genotype=WT"

    for gene in table["mean_reference"].nlargest(5).index:
        subjects = ssd.get.subject_expression(batches, gene).join(labels, on="subject")
        fit = ols("adjusted ~ batch + age + genotype * condition", subjects).fit().params
        main, crossed = fit["condition[T.treated]"], fit["genotype[T.WT]:condition[T.treated]"]
        assert table.loc[gene, "log2fc"] == pytest.approx(main + crossed / 2, abs=0.05)
        assert found["crossed"].loc[gene, "log2fc"] == pytest.approx(crossed, abs=0.08)
        assert found["wild"].loc[gene, "log2fc"] == pytest.approx(main + crossed, abs=0.06)
        assert found["age"].loc[gene, "log2fc"] == pytest.approx(fit["age"], abs=0.002)


def test_the_same_model_however_it_is_written(batches):
    expected = run(batches, covariates=["batch", "age"])
    batches.obs["age (days)"] = 365.0 * batches.obs["age"]
    batches.obs["lot"] = (batches.obs["batch"] == "a").astype(int)
    for design in ["0 + condition + C(lot) + scale(`age (days)`) + (1 | subject)", "~ subject + age + condition + lot"]:
        assert_same_results(run(batches, design=design), expected)


def test_numbered_batches_are_categories(batches):
    batches.obs["run"] = by_subject(batches, [101, 102, 104] * 4)
    assert_same_results(run(batches, covariates="run"), run(batches, design="C(run) + condition"))
    assert not np.allclose(run(batches, design="I(run) + condition")["pval"], run(batches, covariates="run")["pval"])


def test_a_factor_of_0_and_1_is_averaged_over_like_any_other(batches):
    batches.obs["mutant"] = by_subject(batches, [True, True, False, False, False, False] * 2)
    expected = run(batches, design="mutant * condition")
    for low, high in [(0, 1), (0.5, 2.5)]:
        batches.obs["mutant"] = by_subject(batches, [high, high, low, low, low, low] * 2)
        np.testing.assert_allclose(run(batches, design="mutant * condition")["log2fc"], expected["log2fc"], atol=0.1)


def test_a_stray_cell_or_noise_does_not_make_a_covariate_one_of_cells(batches, caplog):
    expected = run(batches, covariates=["batch", "age"])
    batches.obs.loc["cell0", "batch"] = "b"
    batches.obs["age"] = batches.obs["age"] + np.random.default_rng(0).normal(0, 0.01, batches.n_obs)
    assert_same_results(run(batches, covariates=["batch", "age"]), expected, tolerance=1e-3)
    assert "1 cells have another 'batch'" in caplog.text


def test_a_dose_has_an_effect_for_each_unit():
    adata = ssd.datasets.tissue_study(n_cells=300, n_genes=100, mean_count=4, de_fraction=0)
    adata.obs["dose"], slope = by_subject(adata, [0, 10, 2.5, 5, 7.5, 1, 9, 4]), np.zeros(100)
    slope[:10] = [0.2, -0.2] * 5
    thin(adata, adata.obs["dose"], slope)
    table = run(adata, "dose", reference=None)
    assert set(table["contrast"]) == {"per dose"}
    assert (table["log2fc"][:10] / slope[:10]).mean() == pytest.approx(1, abs=0.12)
    assert (table["padj"][:10] < 0.05).sum() >= 9
    assert (table["padj"][10:] < 0.05).sum() <= 2


@pytest.mark.parametrize("variant", ["default", "published"])
def test_covariates_of_cells_remove_a_change_of_their_mix(variant):
    adata = ssd.datasets.tissue_study(
        n_subjects=3, n_cells=500, n_genes=60, mean_count=8, de_fraction=0, subject_sd=0.05
    )
    rng, treated = np.random.default_rng(0), adata.obs["condition"] == "treated"
    adata.obs["type"] = np.where(rng.random(adata.n_obs) < 0.2 + 0.6 * treated, "B", "A")
    adata.obsm["shares"] = np.array([[share, 1 - share] for share in rng.beta(1 + 2 * treated, 2)])
    adata.obs["depth"] = np.asarray(adata.X.sum(axis=1)).ravel()
    thin(adata, adata.obs["type"] == "B", 2.0 * (np.arange(60) < 6))
    thin(adata, adata.obsm["shares"][:, 0], 3.0 * (np.arange(60) >= 54))
    marked, options = np.r_[:6, 54:60], {"variant": variant, "size_factor_key": "depth", "correct_composition": False}
    assert run(adata, **options)["log2fc"].iloc[marked].mean() > 0.5
    assert abs(run(adata, covariates=["type", "shares"], **options)["log2fc"].iloc[marked].mean()) < 0.12


def test_a_covariate_of_sections_adds_no_evidence_about_subjects():
    adata = ssd.datasets.tissue_study(
        n_subjects=3, n_sections=3, n_cells=150, n_genes=200, mean_count=4, subject_sd=0.4
    )
    adata.obs["cut"] = adata.obs["section"].str[-1]
    plain, divided = run(adata), run(adata, covariates="cut")
    assert len(adata.uns["spatialdenet"]["samples"]) == 18
    assert adata.uns["spatialdenet"]["comparisons"]["n_subjects_compared"].item() == 3
    assert (divided["log2fc_se"] / plain["log2fc_se"]).median() == pytest.approx(1, abs=0.12)


def test_a_split_drops_a_constant_covariate_and_a_confounded_one_gets_a_status(batches):
    kind = np.resize(["everywhere", "first batch", "confounded"], batches.n_obs)
    in_first, treated = batches.obs["batch"] == "a", batches.obs["condition"] == "treated"
    kind[((kind == "first batch") & ~in_first) | ((kind == "confounded") & (in_first == treated))] = "everywhere"
    batches.obs["kind"] = kind
    expected = {"everywhere": {"ok"}, "first batch": {"unreplicated"}, "confounded": {"not_estimable"}}
    for table in (
        run(batches, covariates="batch", split_by="kind"),
        degman(batches, subject_key="subject", covariates="batch", split_by="kind"),
    ):
        assert table.groupby("split")["status"].agg(set).to_dict() == expected


def test_a_subject_without_a_covariate_is_left_out_and_named(batches, caplog):
    batches.obs["age"] = batches.obs["age"].mask(batches.obs["subject"] == "treated2").astype("Int64")
    run(batches, covariates="age")
    assert "['treated2']" in caplog.text
    assert batches.uns["spatialdenet"]["cells_left_out"]["missing_label"] == 250


def test_a_natural_spline_adjusts_for_a_curve(batches):
    curved = np.arange(150) % 4 == 1
    batches.obs["dose"] = by_subject(batches, [0.5, 1.5, 4.5, 8.5, 9, 9.5, 1, 4, 4.7, 5.3, 6, 8])
    thin(batches, batches.obs["dose"].between(3, 7), 1.5 * curved)
    straight, spline = (
        (run(batches, design=f"condition + {term}")["log2fc"] - batches.var["log2fc"])[curved].mean()
        for term in ("dose", "cr(dose, df=2)")
    )
    assert abs(spline) < abs(straight) / 2


def test_a_level_without_samples_is_not_mistaken_for_the_reference(study):
    study.obs["condition"] = np.where(np.arange(study.n_obs) < 4, "rare", study.obs["condition"])
    assert run(study).groupby("contrast")["status"].agg(set)["rare vs control"] == {"too_few_cells"}
    with pytest.raises(ValueError, match="no sample"):
        ssd.tl.contrast(study, compared="rare", reference="treated")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"covariates": "slide"}, ValueError, r"(?s)'condition' and 'slide' cannot.*control +3 +0\ntreated +0 +3"),
        ({"covariates": ["age", "months"]}, ValueError, "'age' and 'months' cannot be told apart"),
        ({"design": "~ sex * condition"}, ValueError, "'sex' and 'condition'.*a combination has no sample"),
        ({"design": "condition + poly(age, 4)"}, ValueError, "6 subjects leave no replicates.*'age'"),
        ({"design": "~ condition + (1|slide)"}, ValueError, "subject_key"),
        ({"design": "~ (condition | subject)"}, ValueError, "subject_key"),
        ({"design": "~ condition * subject"}, ValueError, "may not cross the subject"),
        ({"design": "~ age"}, ValueError, "lacks the condition"),
        ({"design": "y ~ condition"}, ValueError, "nothing before"),
        ({"design": "~ condition + age + age**2"}, ValueError, r"'age' to a power.*I\(x"),
        ({"design": "~ condition + bs(age, df=2)"}, ValueError, "function's arguments.*`df`"),
        ({"design": "~ condition +"}, ValueError, "Could not read"),
        ({"design": "~ condition + print(age)"}, ValueError, "cannot call 'print'"),
        ({"design": "~ condition + I(age.real)"}, ValueError, "cannot hold"),
        ({"design": "~ condition + log(age - 30)"}, ValueError, "not finite"),
        ({"design": "~ condition + log(sex)"}, TypeError, "must then hold numbers"),
        ({"design": "~ condition * area"}, ValueError, "from cell to cell"),
        ({"covariates": "Age"}, KeyError, "'age'"),
        ({"covariates": "barcode"}, ValueError, "the limit is 100"),
        ({"covariates": "unknown"}, ValueError, "No cell has a value"),
        ({"covariates": [1]}, TypeError, "must name columns"),
        ({"reference": None}, ValueError, "continuous condition.*'control'"),
        ({"time_key": "slide"}, ValueError, "'condition' and 'slide'"),
        ({"time_key": "condition"}, ValueError, "also the condition"),
        ({"log2fc_threshold": -1}, ValueError, "at least 0"),
        ({"family": "gamma"}, ValueError, "lognormal"),
        ({"by_region": 3}, TypeError, "communities"),
        ({"variant": "published", "design": "~ condition"}, ValueError, "The paper has no"),
    ],
)
def test_bad_designs_are_refused_before_fitting(study, monkeypatch, options, error, message):
    study.obs = study.obs.assign(
        slide=by_subject(study, list("AAABBB")),
        sex=by_subject(study, list("FFFFMM")),
        age=by_subject(study, [30, 41, 57, 33, 62, 48]),
        months=lambda obs: 12 * obs["age"],
        area=np.arange(study.n_obs) % 70 + 0.5,
        barcode=study.obs_names,
        unknown=np.nan,
    )
    monkeypatch.setattr("scspatialde.tl._spatialdenet.fitting_network", None)
    before = fingerprint(study)
    with pytest.raises(error, match=message):
        run(study, **options)
    assert fingerprint(study) == before


def test_degman_refuses_covariates_that_it_cannot_use(cells):
    cells.obs["slide"], cells.obs["area"] = cells.obs["condition"].cat.codes, np.arange(cells.n_obs) % 20 + 0.5
    for options, message in [
        ({"covariates": "slide", "subject_key": "subject"}, "'condition' and 'slide'"),
        ({"covariates": "area", "subject_key": "subject"}, "split_by"),
        ({"covariates": "slide"}, "need a `subject_key`"),
    ]:
        with pytest.raises(ValueError, match=message):
            degman(cells, **options)
    assert "degman" not in cells.uns


def test_a_continuous_condition_may_be_stored_as_text(study):
    study.obs["dose"] = by_subject(study, [0, 1, 10, 2, 5, 20])
    expected = run(study, "dose", reference=None)
    study.obs["dose"] = pd.Categorical(study.obs["dose"].astype(str))
    assert_same_results(run(study, "dose", reference=None), expected)


@pytest.mark.parametrize("terms", ["np.log({0}) + {1}", "np.log({0}) + np.log({1})", "I({0} * {1})", "I({1} / {0})"])
def test_names_that_differ_by_a_space_or_an_underscore(batches, terms):
    batches.obs["weight"] = by_subject(batches, np.random.default_rng(0).uniform(20, 40, 12))
    batches.obs["a b"], batches.obs["a_b"] = batches.obs["age"], batches.obs["weight"]
    expected = run(batches, design="~ condition + " + terms.format("age", "weight"))
    assert_same_results(run(batches, design="~ condition + " + terms.format("`a b`", "a_b")), expected)
