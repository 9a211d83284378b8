"""Error rates, power and coverage against the simulators' truth."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import calls, run, thin, with_genes

import scspatialde as ssd


def simulate(n_runs, n_nodes=None, **settings):
    tables = []
    for seed in range(n_runs):
        adata = ssd.datasets.tissue_study(**{"n_cells": 800, "n_genes": 400, "rng": seed} | settings)
        if n_nodes:
            ssd.pp.tissue_network(adata, library_key="section", n_nodes=n_nodes)
        tables.append(run(adata).join(adata.var.add_prefix("true_")))
    return pd.concat(tables, ignore_index=True).rename(columns={"true_is_de": "is_de"})


@pytest.mark.parametrize(
    ("settings", "power"),
    [
        ({}, 0.8),
        ({"region_imbalance": 1.5}, 0.8),
        ({"depth_ratio": 3}, 0.8),
        ({"mean_count": 0.1}, 0.5),
        ({"n_subjects": 2}, 0.45),
        ({"n_subjects": 3, "n_sections": 3, "n_cells": 300}, 0.7),
        ({"n_subjects": 3, "paired": True}, 0.7),
    ],
    ids=str,
)
def test_error_rates_power_and_coverage(settings, power):
    table = simulate(4, **settings)
    true, false = calls(table, table)
    assert true / table["is_de"].sum() > power
    assert false / (true + false) < 0.1
    assert 0.025 < (table.loc[~table["is_de"], "pval"] < 0.05).mean() < 0.07
    covered = table["true_log2fc"].between(table["log2fc_low"], table["log2fc_high"])
    assert 0.92 < covered[table["pval"].notna()].mean() < 0.98
    assert covered[table["is_de"]].mean() > 0.88


def test_a_difference_of_regions_shows_only_in_the_unadjusted_test():
    table = simulate(3, region_imbalance=2, de_fraction=0)
    assert (table["padj"] < 0.05).sum() <= 1
    assert (table["unadjusted_padj"] < 0.05).sum() > 50


@pytest.mark.parametrize(
    ("settings", "power"),
    [
        ({"n_nodes": 4, "region_imbalance": 1.5}, 0.25),
        ({"n_cells": 40, "n_subjects": 8, "mean_count": 3, "region_imbalance": 1.5}, 0.65),
        ({"n_cells": 150, "n_subjects": 10, "mean_count": 0.03, "region_imbalance": 2}, 0),
        ({"mean_count": 0.05, "region_imbalance": 4}, 0),
    ],
    ids=["few nodes", "small sections", "shallow sections", "little shared tissue"],
)
def test_poorly_resolved_regions_give_no_false_discoveries(settings, power):
    table = simulate(3, n_genes=300, **settings)
    true, false = calls(table, table)
    assert true >= power * table["is_de"].sum()
    assert false <= 1 + 0.07 * true
    assert (table.loc[~table["is_de"], "pval"] < 0.05).mean() < 0.065


def test_a_faint_region_that_grows_leaves_its_markers_unchanged():
    markers = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        adata = ssd.datasets.tissue_study(n_subjects=8, n_cells=300, n_genes=200, mean_count=3, de_fraction=0, rng=rng)
        from_left = (
            adata.obs.assign(x=adata.obsm["spatial"][:, 0]).groupby("section", observed=True)["x"].rank(pct=True)
        )
        inside = from_left < np.where(adata.obs["condition"] == "treated", 0.6, 0.2)
        log2fc = np.r_[np.resize([1.0, -1.0], 30), np.zeros(170)]
        thin(adata, inside, log2fc)
        markers.append(run(adata).assign(sign=log2fc).iloc[:30])
    markers = pd.concat(markers)
    assert (markers["unadjusted_log2fc"] * markers["sign"]).mean() > 0.3
    assert abs((markers["log2fc"] * markers["sign"]).mean()) < 0.07
    assert (markers["pval"] < 0.05).mean() < 0.12


def test_small_panels_hold_their_error_rate():
    assert (simulate(25, n_genes=10, n_cells=400, de_fraction=0, region_imbalance=1)["pval"] < 0.05).mean() < 0.07


def test_standard_deviations_are_recovered():
    table = simulate(1, subject_sd=0.4, mean_count=3)
    assert table["subject_sd"].median() == pytest.approx(0.4, rel=0.15)


def test_one_subject_an_arm_is_labelled_and_calls_nothing_false(caplog):
    table = simulate(3, n_subjects=1, de_fraction=0)
    assert set(table["status"]) == {"unreplicated"}
    assert "one subject on a side" in caplog.text
    assert table["padj"].min() > 0.05


def keep_cells(adata, n_cells):
    return adata[adata.obs.groupby("subject", observed=True).cumcount() < n_cells].copy()


def test_a_cell_type_that_one_arm_nearly_lacks_gives_no_false_calls():
    adata = ssd.datasets.tissue_study(n_subjects=15, n_cells=150, n_genes=400, de_fraction=0, mean_count=0.3)
    table = run(keep_cells(adata, np.where(adata.obs["condition"] == "treated", 10, 150)))
    for test in ("", "unadjusted_"):
        assert (table[f"{test}pval"] < 0.05).mean() < 0.07
        assert table[f"{test}padj"].min() > 0.05


def test_tiny_samples_do_not_pass_for_replicates():
    adata = ssd.datasets.tissue_study(
        n_subjects=2, n_cells=1000, n_genes=400, de_fraction=0, subject_sd=0.5, mean_count=0.2
    )
    table = run(keep_cells(adata, np.where(adata.obs["subject"].isin(["control1", "treated1"]), 1000, 10)))
    assert "ok" not in set(table["status"])
    assert table["padj"].min() > 0.05


@pytest.mark.parametrize("n_subjects", [1, 2, 3])
def test_a_gene_is_a_hit_if_all_treated_subjects_switch_it_on_but_not_if_one_does(n_subjects):
    adata = ssd.datasets.tissue_study(n_subjects=n_subjects, n_cells=300, n_genes=200, de_fraction=0)
    counts = np.random.default_rng(0).poisson(5, adata.n_obs)
    on = {"all": counts * (adata.obs["condition"] == "treated"), "one": counts * (adata.obs["subject"] == "treated1")}
    table = run(with_genes(adata, **on))
    assert table.loc["all", "padj"] < 0.05
    assert n_subjects == 1 or table.loc["one", "pval"] > 0.05


@pytest.mark.parametrize("variant", ["default", "published"])
def test_the_papers_simulation(variant):
    adata = ssd.datasets.spatialdenet_paper()
    true, false = calls(run(adata, variant=variant), adata.var)
    assert true >= 97
    assert false <= (6 if variant == "default" else 14)


def test_the_published_variant_takes_subjects_for_effects():
    adata = ssd.datasets.tissue_study(n_cells=800, n_genes=200, de_fraction=0, subject_sd=0.5, mean_count=3)
    assert calls(run(adata, variant="published"), adata.var)[1] > 20
    assert calls(run(adata), adata.var)[1] == 0


def test_conclusions_do_not_hang_on_the_number_of_nodes():
    adata = ssd.datasets.tissue_study(n_cells=1500, n_genes=300, region_imbalance=1)
    default = run(adata)
    for n_nodes in (16, 120):
        ssd.pp.tissue_network(adata, library_key="section", n_nodes=n_nodes)
        table = run(adata)
        assert table["log2fc"].corr(default["log2fc"]) > 0.98
        assert ((table["padj"] < 0.05) != (default["padj"] < 0.05)).sum() <= 4


def test_sections_entered_twice_add_no_evidence():
    adata = ssd.datasets.tissue_study(n_subjects=3, n_cells=800, n_genes=300, de_fraction=0)
    again = adata.copy()
    again.obs["section"] = again.obs["section"].cat.rename_categories(lambda name: f"{name} again")
    once, twice = run(adata.copy()), run(ad.concat([adata, again], index_unique="-"))
    assert (twice["log2fc_se"] / once["log2fc_se"]).median() > 0.93
    assert (twice["pval"] < 0.05).mean() < (once["pval"] < 0.05).mean() + 0.02


def induce_markers(seed):
    adata = ssd.datasets.tissue_study(n_cells=1500, n_genes=400, de_fraction=0, rng=seed)
    counts, inside = adata.X.toarray().astype(int), (adata.obs["region"] == "region0").to_numpy()
    markers = np.argsort(counts[inside].mean(axis=0) / counts.mean(axis=0))[-20:]
    block = np.ix_(adata.obs["condition"] == "control", markers)
    counts[block] = np.random.default_rng(0).binomial(counts[block], 0.5)
    adata.X = counts
    adata.var["is_de"] = np.isin(np.arange(400), markers)
    return calls(run(adata), adata.var)


def test_a_treatment_that_induces_a_regions_markers_everywhere_is_found():
    true, false = np.mean([induce_markers(seed) for seed in range(5)], axis=0)
    assert true > 14
    assert false < 2.5
