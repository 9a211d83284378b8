import numpy as np
import pytest
from helpers import assert_same_results, calls, run

import scspatialde as ssd


@pytest.fixture(scope="module")
def shared_course():
    adata = ssd.datasets.time_course(days=(0, 3, 10), n_cells=200, n_genes=200, subject_sd=0.08)
    run(adata, time_key="day")
    return adata


@pytest.fixture
def course(shared_course):
    return shared_course.copy()


def by_contrast(table):
    return dict(list(table.groupby("contrast", sort=False)))


def test_each_time_the_interaction_and_any_change(course):
    tables, truth = by_contrast(ssd.get.de_results(course).set_index("gene")), course.var
    assert [name.removeprefix("treated vs control ") for name in tables] == [
        *("at day=0", "at day=3", "at day=10"),
        *("by day", "per day", "any change with day"),
    ]
    first, _, last, crossed, slope, anything = tables.values()
    assert (first["padj"] < 0.05).sum() <= 1
    for table, scale in [(last, 1), (slope, 10)]:
        assert np.polyfit(truth["log2fc"], scale * table["log2fc"], 1)[0] == pytest.approx(1, abs=0.15)
    with_time = truth.assign(is_de=truth["is_de"] | (truth["time_log2fc"] != 0))
    for table, changed in [(crossed, truth), (slope, truth), (anything, with_time)]:
        true, false = calls(table, changed)
        assert true >= 0.4 * changed["is_de"].sum()
        assert false <= 3
    assert ssd.get.subject_expression(course, "gene0").groupby("time").size().to_dict() == {"0": 8, "10": 8, "3": 8}


def test_a_change_within_subjects_is_measured_better_than_one_between_them(course):
    between = by_contrast(ssd.get.de_results(course))["treated vs control at day=10"]
    ssd.tl.contrast(course, "day", compared=10, reference=0, at={"condition": "control"})
    within, abundant = ssd.get.de_results(course, "contrast"), between["mean_reference"].to_numpy() > 1
    assert np.median(within["log2fc_se"].to_numpy()[abundant] / between["log2fc_se"].to_numpy()[abundant]) < 0.75
    assert np.polyfit(course.var["time_log2fc"], within["log2fc"], 1)[0] == pytest.approx(1, abs=0.15)


def test_times_as_labels_give_the_same_effects(course):
    expected = by_contrast(ssd.get.de_results(course).set_index("gene"))
    course.obs["day"] = course.obs["day"].map({0: "a", 3: "b", 10: "c"})
    found = by_contrast(run(course, time_key="day"))
    assert "treated vs control per day" not in found
    assert (
        found["treated vs control at day=c"]["log2fc"].corr(expected["treated vs control at day=10"]["log2fc"]) > 0.999
    )


def test_a_condition_that_misses_a_time_loses_only_that_contrast(course):
    table = run(course, time_key="day", mask_obs=(course.obs["day"] > 0) | (course.obs["condition"] == "control"))
    tested = table.groupby("contrast")["pval"].count()
    assert set(tested[tested == 0].index) == {"treated vs control at day=0", "treated vs control per day"}
    assert set(by_contrast(table)["treated vs control at day=0"]["status"]) == {"too_few_cells"}


def test_scattered_times_are_a_line(course):
    course.obs["day"] = course.obs["day"] + 0.1 * course.obs["subject"].cat.codes
    tables = by_contrast(run(course, time_key="day"))
    assert list(tables) == ["treated vs control", "treated vs control per day", "any change with day"]
    slope = tables["treated vs control per day"]["log2fc"]
    assert np.polyfit(course.var["log2fc"], 10 * slope, 1)[0] == pytest.approx(1, abs=0.15)


def test_conditions_that_each_subject_has_on_all_days_are_compared_by_subject():
    adata = ssd.datasets.tissue_study(
        paired=True, n_sections=3, n_cells=100, n_genes=150, mean_count=6, de_fraction=0, subject_sd=0.3
    )
    adata.obs["day"] = adata.obs["section"].str[-1]
    table = run(adata, time_key="day")
    assert (table["pval"][table["contrast"].str.contains("at day")] < 0.05).mean() < 0.09


def test_many_visits_of_one_subject_are_no_replicates(course):
    pair = course[course.obs["subject"].isin(["control1", "treated1"])].copy()
    assert set(run(pair, design="~ condition + day")["status"]) <= {"unreplicated", "too_few_counts"}


def test_the_order_of_the_cells_does_not_matter(course):
    expected = ssd.get.de_results(course).set_index(["gene", "contrast"])
    shuffled = course[np.random.default_rng(0).permutation(course.n_obs)].copy()
    assert_same_results(run(shuffled, time_key="day").set_index("contrast", append=True), expected)


def test_the_published_variant_has_an_effect_at_each_time(course):
    last = by_contrast(run(course, time_key="day", variant="published"))["treated vs control at day=10"]
    abundant = last["mean_reference"] > 1
    assert last["log2fc"][abundant].corr(course.var["log2fc"]) > 0.7
