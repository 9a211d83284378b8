import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import by_subject, run
from legibility import AWKWARD, LONG, assert_legible
from matplotlib.colors import to_hex

import scspatialde as ssd

VISITS = {0: "pre", 3: "early", 10: "late"}


@pytest.fixture(scope="module")
def visits():
    return ssd.datasets.time_course(n_subjects=3, days=list(VISITS), n_cells=150, n_genes=40, de_fraction=0.2)


@pytest.fixture(scope="module")
def over_time(visits):
    adata = visits[visits.obs["section"] != "control1 day 3"].copy()
    run(adata, time_key="day")
    ssd.tl.audit(adata, n_relabellings=2, log2fc=[0.5, 2])
    return adata


def texts(labels):
    return [label.get_text() for label in labels]


def lines(ax):
    """The points of the subjects' lines, and of the means'."""
    return [sorted(line.get_xydata().tolist() for line in ax.lines if line.get_marker() == m) for m in ("o", "None")]


@pytest.mark.parametrize("values", ["adjusted", "unadjusted"])
def test_a_line_for_each_subject_on_a_numeric_axis(over_time, values):
    samples = ssd.get.subject_expression(over_time, "gene1").astype({"time": float}).sort_values("time")
    subjects, means = lines(ssd.pl.trajectory(over_time, "gene1", values=values))
    assert subjects == sorted(own[["time", values]].to_numpy().tolist() for _, own in samples.groupby("subject"))
    expected = samples.groupby(["condition", "time"])[values].mean().unstack().to_numpy()
    np.testing.assert_allclose(np.array(means)[:, :, 1], sorted(expected.tolist()), rtol=1e-5)


def test_times_keep_their_order_when_the_reference_misses_one(visits):
    adata = visits[(visits.obs["condition"] == "treated") | (visits.obs["day"] > 0)].copy()
    adata.obs["visit"] = pd.Categorical(adata.obs["day"].map(VISITS), VISITS.values())
    adata.uns["condition_colors"] = ["#111111", "#eeee00"]
    run(adata, time_key="visit")
    ax = ssd.pl.trajectory(adata, "gene1")
    assert texts(ax.get_xticklabels()) == ["pre", "early", "late"]
    assert {to_hex(line.get_color()) for line in ax.lines} == {"#111111", "#eeee00"}
    titles = [each.get_title() for each in ssd.pl.gene(adata, "gene1").get_figure(root=True).axes]
    assert [title for title in titles if title.startswith("treated")] == [f"treated1, {v}" for v in VISITS.values()]


def test_paired_conditions_with_awkward_labels(visits, monkeypatch):
    adata = visits[visits.obs["condition"] == "treated"].copy()
    adata.obs["visit"] = adata.obs["day"].map({0: "before", 3: AWKWARD, 10: LONG})
    adata.obs["subject"] = LONG + adata.obs["subject"].astype(str)
    run(adata, "visit", reference="before")
    ax = ssd.pl.trajectory(adata, "gene1")
    assert [len(points) for points in lines(ax)[0]] == [3, 3, 3]
    assert len(set(texts(ax.get_legend().get_texts()))) == 3
    assert_legible(ax.figure, monkeypatch)
    ssd.tl.audit(adata, n_relabellings=1)
    assert_legible(ssd.pl.audit(adata).figure, monkeypatch)


def test_scattered_doses_get_no_means_and_a_colour_scale():
    adata, doses = ssd.datasets.tissue_study(n_subjects=5, n_cells=150, n_genes=40), np.arange(10) ** 2 / 4
    adata.obs["dose"] = by_subject(adata, doses)
    run(adata, "dose", reference=None)
    subjects, means = lines(ssd.pl.trajectory(adata, "gene1"))
    assert ([points[0][0] for points in subjects], means) == (doses.tolist(), [])
    strip = ssd.pl.heatmap(adata, genes=["gene1", "gene2"]).patches
    assert (np.diff([bar.get_facecolor()[1] for bar in strip]) > 0).all()
    adata.obs["dose"] = adata.obs["dose"].astype("category")
    assert sc.pl.rank_genes_groups_dotplot(adata, key="spatialdenet", dendrogram=False, show=False)


@pytest.mark.parametrize("name", ["trajectory", "gene", "audit"])
def test_a_time_course_stays_legible(over_time, name, monkeypatch):
    arguments = [] if name == "audit" else ["gene1"]
    assert_legible(getattr(ssd.pl, name)(over_time, *arguments).get_figure(root=True), monkeypatch)


def test_a_further_contrast_is_named_in_full(over_time):
    adata = over_time.copy()
    ssd.tl.contrast(adata, at={"day": 10})
    assert "treated vs control at day=10" in ssd.pl.gene(adata, "gene1", key="contrast", max_sections=0).get_title()


def test_the_audit_draws_its_tables(over_time):
    first, power, stability = ssd.pl.audit(over_time).figure.axes
    rates = ssd.get.audit(over_time).groupby("contrast", sort=False)["false_positive_rate"].mean()
    assert [name.replace("\n", " ") for name in texts(first.get_yticklabels())] == rates.index.tolist()
    np.testing.assert_allclose(first.containers[0].datavalues, rates)
    expected = ssd.get.audit(over_time, "power").query("log2fc == 2")["power"]
    np.testing.assert_allclose(power.containers[1].datavalues, expected)
    assert [text.get_position()[1] for text in power.texts] == [rates.index.get_loc("treated vs control by day")]

    hits = ssd.get.audit(over_time, "stability")
    counts = np.array([bars.datavalues for bars in stability.containers])
    for drawn, rows in [(counts.sum(axis=0), hits), (counts[0], hits[hits["stability"] == 1])]:
        assert drawn.sum() > 0
        assert drawn.tolist() == rows["contrast"].value_counts().reindex(rates.index, fill_value=0).tolist()


def test_the_audit_has_no_empty_panel(over_time):
    figure = ssd.pl.audit(over_time, contrast="treated vs control by day").figure
    assert "Power" not in [ax.get_title() for ax in figure.axes]
    with pytest.raises(ValueError, match="not measured for joint tests"):
        ssd.pl.audit(over_time, "power", contrast="treated vs control by day")


def test_the_users_axes_are_not_shown(over_time, monkeypatch):
    monkeypatch.setattr(plt, "show", pytest.fail)
    monkeypatch.setattr(plt, "get_backend", lambda: "qtagg")
    left, right = plt.subplots(1, 2)[1]
    assert ssd.pl.trajectory(over_time, "gene1", ax=left) is left
    assert ssd.pl.audit(over_time, "power", ax=right) is right
    assert (left.has_data(), right.has_data(), len(plt.get_fignums())) == (True, True, 1)


def test_mistakes_name_their_remedy(over_time, visits):
    with pytest.raises(KeyError, match=r"tl\.spatialdenet"):
        ssd.pl.trajectory(visits, "gene1")
    with pytest.raises(KeyError, match="'gene1'"):
        ssd.pl.trajectory(over_time, "Gene1")
    with pytest.raises(ValueError, match="'adjusted' or 'unadjusted'"):
        ssd.pl.trajectory(over_time, "gene1", values="raw")
    with pytest.raises(KeyError, match=r"tl\.audit"):
        ssd.pl.audit(visits)
    with pytest.raises(ValueError, match="Choose one with `table`"):
        ssd.pl.audit(over_time, ax=plt.gca())
