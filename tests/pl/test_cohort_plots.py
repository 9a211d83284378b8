from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from legibility import AWKWARD, LONG, assert_legible
from matplotlib.colors import to_hex

import scspatialde as ssd

SURVIVAL = {"duration": "months", "event": "died"}
PLOTS = {
    "network": {},
    "subnetwork": {"subnetworks": 1},
    "loadings": {"variables": LONG, "subnetworks": 1},
    "coefficients": {},
    "performance": {},
    "kaplan_meier": {},
    "trace": {"terms": "age"},
    "enrichment": {},
    "pathway_network": {},
}


@pytest.fixture(scope="module")
def cohort():
    cohort = ssd.datasets.network_cohort(n_subjects=30, n_genes=48)
    cohort.var_names = [f"{AWKWARD} marker number {number}" for number in range(48)]
    cohort.obs[LONG] = cohort.obs["sex"].cat.rename_categories([AWKWARD, f"_{LONG}"])
    cohort.uns[f"{LONG}_colors"], cohort.obsm["other"] = ["#111111", "#222222"], cohort.obsm["network"] ** 3
    ssd.tl.bsnmani(cohort, **SURVIVAL, covariates=["age", LONG], n_draws=100, n_chains=2, n_resamples=20)
    ssd.tl.cross_validate(cohort, **SURVIVAL, covariates="age", n_folds=2, baselines="covariates")
    for key, options in {"q1": {}, "q2": {"n_subnetworks": 2}, "other": {"network_key": "other"}}.items():
        options = {"n_subnetworks": 1, "baselines": "covariates", "key_added": f"cv_{key}"} | options
        ssd.tl.cross_validate(cohort, outcome="score", n_folds=2, **options)
    ssd.tl.modules(cohort, n_modules=4)
    sets = {f"{start} {LONG}": cohort.var_names[start : start + 8] for start in range(0, 44, 4)}
    ssd.tl.enrich(cohort, sets, "modules")
    return cohort


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("name", PLOTS)
def test_long_and_awkward_labels_stay_legible(cohort, name, monkeypatch):
    assert_legible(getattr(ssd.pl, name)(cohort).get_figure(root=True), monkeypatch)


@pytest.mark.parametrize("name", PLOTS)
def test_plots_draw_on_the_users_axes_without_showing(cohort, name, monkeypatch):
    monkeypatch.setattr(plt, "show", pytest.fail)
    monkeypatch.setattr(plt, "get_backend", lambda: "qtagg")
    ax = plt.subplots()[1]
    assert getattr(ssd.pl, name)(cohort, ax=ax, **PLOTS[name]) is ax
    assert ax.has_data()
    assert len(plt.get_fignums()) == 1


def test_heatmaps_share_the_order_of_the_modules(cohort):
    subset = cohort[:, ::-3]
    order, off_diagonal = ssd.get.modules(subset).index, 1 - np.eye(16)
    weights = subset.varm["bsnmani"][order, 1]
    for ax, expected in [
        (ssd.pl.network(subset, "patient003"), ssd.get.networks(subset)[3][np.ix_(order, order)]),
        (ssd.pl.subnetwork(subset, "subnetwork_2"), np.outer(weights, weights)),
    ]:
        np.testing.assert_allclose(ax.images[0].get_array(), expected * off_diagonal)
        assert [name.split()[-1] for name in texts(ax.get_yticklabels())] == [
            name.split()[-1] for name in subset.var_names[order]
        ]
        assert [box.get_width() for box in ax.patches] == [4] * 4
    unordered = ssd.pl.network(subset, modules_key=None).images[0].get_array()
    np.testing.assert_allclose(unordered, ssd.get.networks(subset).mean(axis=0) * off_diagonal)


def test_all_markers_of_a_panel_are_named(monkeypatch):
    ax = ssd.pl.network(ssd.datasets.network_cohort(n_subjects=2, n_genes=42))
    assert len(ax.get_yticklabels()) == 42
    assert_legible(ax.get_figure(root=True), monkeypatch)


def test_loadings_are_grouped_in_the_stored_colours(cohort):
    points = ssd.pl.loadings(cohort, LONG, subnetworks=2).collections[0]
    np.testing.assert_allclose(points.get_offsets()[:, 1], cohort.obsm["X_bsnmani"][cohort.obs[LONG] == AWKWARD, 1])
    assert to_hex(points.get_facecolor()[0]) == "#111111"


def test_effects_and_their_traces_are_the_tables(cohort):
    table, ax = ssd.get.coefficients(cohort), ssd.pl.coefficients(cohort)
    intervals = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(intervals, table[["hazard_ratio_low", "hazard_ratio_high"]][:-1])
    assert np.mean([line.get_ydata() for line in ssd.pl.trace(cohort, 1).lines]) == pytest.approx(table["estimate"][0])


def test_runs_are_labelled_by_what_differs(cohort):
    for key, labels in [
        (["cv_q1", "cv_q2"], ["q = 1", "q = 2"]),
        (["cv_q1", "cv_other"], ["network", "other"]),
        ({AWKWARD: "cv_q1", "b": "cv_q2"}, [AWKWARD, "b"]),
        ("cv_q2", ["BSNMani", "covariates"]),
    ]:
        ax = ssd.pl.performance(cohort, key)
        assert texts(ax.get_yticklabels()) == labels
    drawn = [lines.get_segments()[0][:, 0] for lines in ax.collections[::2]]
    np.testing.assert_allclose(drawn, ssd.get.performance(cohort, "cv_q2")[["low", "high"]])


def test_survival_curves_have_the_stored_p_and_the_numbers_at_risk(cohort):
    from scipy.stats import CensoredData, ecdf

    ax, high = ssd.pl.kaplan_meier(cohort), cohort.obs.query("cross_validate_risk == 'high'")
    assert ax.get_title().endswith(f"p = {cohort.uns['cross_validate']['log_rank']['pval']:.2g}")
    times, survival = ax.lines[1].get_data()
    np.testing.assert_allclose(
        survival, ecdf(CensoredData.right_censored(high["months"], ~high["died"])).sf.evaluate(times)
    )
    at_risk = [str((high["months"] >= time).sum()) for time in ax.get_xticks()]
    assert texts(ax.texts)[-len(at_risk) - 1 :] == ["high", *at_risk]


def test_the_p_of_other_subjects_or_outcomes_is_left_out(cohort):
    edited = cohort.copy()
    edited.obs["months"] = edited.obs["months"].to_numpy()[::-1]
    for changed in (cohort[:20], edited):
        assert "p =" not in ssd.pl.kaplan_meier(changed).get_title()


def test_only_significant_terms_are_filled_or_joined_by_solid_lines(cohort):
    table = ssd.get.enrichment(cohort).query("padj < 0.05")
    filled = ssd.pl.enrichment(cohort, groups="module_1", n_terms=50).collections[1]
    np.testing.assert_allclose(filled.get_array(), -np.log10(table.query("group == 'module_1'")["padj"]))

    ax, table = ssd.pl.pathway_network(cohort, groups=1, n_terms=50), table.query("group == 'subnetwork_1'")
    assert sum(line.get_xdata()[0] == 0 and line.get_linestyle() == "-" for line in ax.lines) == len(table) > 0
    assert len(ssd.pl.pathway_network(cohort, n_genes=5).collections[1].get_offsets()) == 5


def test_hits_are_shown_by_split_and_direction(cells, monkeypatch):
    cells.obs["type"] = np.resize([AWKWARD, "B"], cells.n_obs)
    ssd.tl.degman(cells, "condition", reference="control", subject_key=None, split_by="type")
    ssd.tl.enrich(cells, {LONG: cells.var_names[cells.var["is_de"]]}, "degman")
    ax = ssd.pl.enrichment(cells, contrast="treated")
    assert texts(ax.get_xticklabels()) == [f"{split}, {way}" for split in ("B", AWKWARD) for way in ("up", "down")]
    assert ssd.pl.pathway_network(cells, split="B").get_title() == "treated vs control in B"
    with pytest.raises(KeyError, match="Choose from"):
        ssd.pl.enrichment(cells, split="T")
    assert_legible(ax.get_figure(root=True), monkeypatch)


@pytest.mark.parametrize(
    "name", ["network", "subnetwork", "loadings", "coefficients", "performance", "kaplan_meier", "trace"]
)
def test_results_of_format_1_are_drawn(name):
    stored = ad.read_h5ad(Path(__file__).parents[1] / "stored" / "cohort_format1.h5ad")
    ax = getattr(ssd.pl, name)(stored)
    assert ax.has_data()
    assert ("p = 0.001" in ax.get_title()) == (name == "kaplan_meier")


@pytest.mark.parametrize("name", PLOTS)
def test_plotting_before_fitting_names_the_call(name):
    needed = {"network": "coexpression", "performance": "cross_validate", "kaplan_meier": "cross_validate"}
    needed |= {"enrichment": "enrich", "pathway_network": "enrich"}
    with pytest.raises(KeyError, match=rf"`(tl|pp)\.{needed.get(name, 'bsnmani')}`"):
        getattr(ssd.pl, name)(ad.AnnData(pd.DataFrame(1.0, ["a"], ["b"])))
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("network", {"subjects": "patient03"}, "nearest are.*patient003"),
        ("network", {"modules_key": "typo"}, r"Choose from \['modules'\]"),
        ("subnetwork", {"subnetworks": 0}, "subnetwork_1"),
        ("loadings", {"variables": "Age"}, "'age'"),
        ("trace", {"terms": "noise"}, "noise_variance"),
        ("performance", {"metric": "auc"}, "c_index"),
        ("performance", {"key": ["cv_q1", "cross_validate"]}, "different outcomes"),
        ("kaplan_meier", {"key": "cv_q1"}, "`duration` and `event`"),
        ("enrichment", {"groups": "module_9"}, "module_1"),
        ("enrichment", {"split": "B"}, "`groups`"),
    ],
)
def test_unknown_names_get_the_known_ones(cohort, name, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        getattr(ssd.pl, name)(cohort, **options)
    assert not plt.get_fignums()


def test_one_axes_cannot_hold_several_panels(cohort):
    with pytest.raises(ValueError, match="Choose one with `subnetworks`"):
        ssd.pl.subnetwork(cohort, ax=plt.subplots()[1])
