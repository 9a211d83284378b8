"""Error rates and power, on simulated and public data."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import calls, degman, load, two_groups
from scipy import stats

import scspatialde as ssd


def assert_null(table):
    assert 0.025 < (table["pval"].dropna() < 0.05).mean() < 0.07
    assert table["hit"].sum() <= 1


def test_the_papers_simulation():
    adata = ssd.datasets.degman_paper()
    table = degman(adata)
    true, false = calls(table, adata.var)
    assert true > 160
    assert false < 0.1 * true
    assert true > calls(degman(adata[:, :500].copy(), variant="published"), adata.var[:500])[0] * 4
    labels = pd.crosstab(adata.var["class"], table["change"].where(table["hit"]), normalize="index")
    assert labels.loc["DU", "level"] > 0.9
    assert labels.loc[["DP", "DM", "DB"], "modality"].min() > 0.7


@pytest.mark.parametrize("change", ["level", "detection", "spread", "modality"])
@pytest.mark.parametrize("subject_key", [None, "subject"])
def test_each_kind_of_change_is_found_and_named(change, subject_key):
    adata = ssd.datasets.cell_study(n_genes=400, changes=change, median_count=30, subject_sd=0.25 * bool(subject_key))
    table = degman(adata, subject_key=subject_key)
    true, false = calls(table, adata.var)
    assert true >= 28
    assert false <= 5
    assert (table.loc[table["hit"] & adata.var["is_de"], "change"] == change).mean() > 0.6
    if subject_key:
        assert adata.var["log2fc"].between(table["log2fc_low"], table["log2fc_high"]).mean() > 0.92


def test_a_change_of_shape_at_4_v_4_is_hidden_from_the_mean():
    adata = ssd.datasets.cell_study(changes="spread", median_count=5)
    table = degman(adata, subject_key="subject")[adata.var["is_de"]]
    assert table["hit"].mean() > 0.8
    assert (table["log2fc_pval"] < 0.05).mean() < 0.15
    assert (table["spread_change"].dropna() > 0).mean() > 0.97


def test_unequal_depth_is_no_finding_unless_matching_is_off():
    adata = ssd.datasets.cell_study(n_subjects=1, n_cells=1000, de_fraction=0, subject_sd=0, depth_ratio=3)
    table = degman(adata)
    assert_null(table)
    assert abs(table["log2fc"].median()) < 0.02
    assert adata.uns["degman"]["comparisons"]["depth_kept_compared"].item() == pytest.approx(1 / 3, rel=0.05)
    assert degman(adata, match_depth=False)["hit"].mean() > 0.9


def test_unequal_depth_on_a_small_shallow_panel():
    options = {
        "n_subjects": 1,
        "n_cells": 30_000,
        "n_genes": 25,
        "de_fraction": 0,
        "subject_sd": 0,
        "median_count": 0.3,
    }
    pval = pd.concat([degman(ssd.datasets.cell_study(depth_ratio=2, rng=seed, **options))["pval"] for seed in range(6)])
    assert stats.kstest(pval, "uniform", alternative="greater").pvalue > 0.01


def test_many_changes_one_way_do_not_shift_the_other_genes():
    rng = np.random.default_rng(0)
    mean, fold = rng.lognormal(0, 1.5, 600), np.where(np.arange(600) < 240, rng.uniform(1.3, 2.5, 600), 1)
    groups = [rng.poisson(rng.gamma(2, mean * each / 2, (1500, 600))) for each in (1, fold)]
    table = degman(two_groups(*groups))
    assert table["hit"][:240].mean() > 0.85
    assert (table["pval"][240:] < 0.05).mean() < 0.08
    assert degman(two_groups(*groups), correct_composition=False)["hit"][240:].mean() > 0.5


@pytest.mark.parametrize(
    "design",
    [{}, {"n_subjects": 2}, {"n_subjects": 20, "n_cells": 15}, {"depth_ratio": 3}, {"paired": True}, {"subject_sd": 1}],
    ids=str,
)
def test_differences_between_subjects_are_no_finding(design):
    table = degman(ssd.datasets.cell_study(de_fraction=0, **design), subject_key="subject")
    assert_null(table)
    assert table["spread_pval"].count() > 500
    assert (table["spread_pval"].dropna() < 0.05).mean() < 0.08


def test_small_samples_against_large_ones():
    adata = ssd.datasets.cell_study(n_subjects=10, n_cells=250, de_fraction=0, median_count=2)
    small = (adata.obs["condition"] == "treated") | (adata.obs.groupby("subject", observed=True).cumcount() < 12)
    assert_null(degman(adata, subject_key="subject", mask_obs=small))


def test_pairing_raises_power():
    adata = ssd.datasets.cell_study(paired=True, subject_sd=0.6, changes="level")
    adata.obs["sample"] = adata.obs["subject"].astype(str) + adata.obs["condition"].astype(str)
    paired, unpaired = (calls(degman(adata, subject_key=key), adata.var) for key in ("subject", "sample"))
    assert paired[0] > 2 * unpaired[0] + 20
    assert paired[1] < 0.15 * paired[0]


def test_entering_each_cell_twice_adds_no_false_calls_with_subjects():
    adata = ssd.datasets.cell_study(de_fraction=0)
    assert_null(degman(ad.concat([adata, adata], index_unique="-"), subject_key="subject"))


def test_interferon_genes_in_every_cell_type():
    table = degman(load("kang_ifnb"), reference="ctrl", subject_key="subject", split_by="cell_type")
    known = table.loc[["ISG15", "IFIT1", "MX1", "IFI6"]]
    assert (known["log2fc"] > 3).all()
    assert (known["n_splits_hit"] == 5).all()


def test_metallothioneins_under_panobinostat():
    table = degman(load("glioblastoma_panobinostat"), reference="ctrl", subject_key="subject")
    known = table.loc[["MT1X", "MT2A", "MT1G"]]
    assert (known["log2fc"] > 1).all()
    assert known["hit"].all()


def test_halves_of_pooled_and_split_aliquots():
    adata = load("grun_pool_split")
    aliquots = (adata.obs["kind"] == "pool_and_split") & (adata.obs["condition"] == "2i")
    adata.obs["half"] = np.random.default_rng(0).integers(2, size=adata.n_obs)
    assert not degman(adata, "half", reference=0, mask_obs=aliquots)["hit"].any()


def thinned(adata, keep):
    counts = adata.X.tocoo()
    counts.data = np.random.default_rng(0).binomial(counts.data.astype(int), keep[counts.row])
    adata.X = counts.tocsr()
    return adata


def test_one_shallow_sample_lends_no_spread_to_the_other_condition():
    adata = ssd.datasets.cell_study(n_cells=600, n_genes=600, de_fraction=0, subject_sd=0.05, median_count=2)
    assert_null(degman(thinned(adata, np.where(adata.obs["subject"] == "treated1", 0.1, 1)), subject_key="subject"))


def test_a_shallow_group_with_many_empty_cells():
    options = {"n_subjects": 1, "n_cells": 20_000, "n_genes": 150, "median_count": 0.01, "subject_sd": 0}
    adata = ssd.datasets.cell_study(de_fraction=0, depth_ratio=0.2, **options)
    assert (adata.X.sum(axis=1) == 0).mean() > 0.2
    assert not degman(adata)["hit"].any()


@pytest.mark.parametrize("n_cells", [1, 4])
def test_a_few_huge_counts_are_no_evidence_across_subjects(n_cells):
    adata = ssd.datasets.cell_study(n_genes=300, de_fraction=0)
    adata.X = adata.X.toarray()
    adata.X[np.arange(30) + 200 * np.arange(n_cells)[:, None], np.arange(30)] = 1e5
    table = degman(adata, subject_key="subject")[:30]
    assert not table["hit"].any()
    assert (table["pval"] > 0.05).mean() > 0.9
    assert (table["log2fc_high"] > 0).equals(table["log2fc_pval"] > 0.05)


@pytest.mark.parametrize(("depth", "dispersion"), [(10, 0.01), (30, 0.3)])
def test_many_shallow_cells_whose_depths_differ_in_spread(depth, dispersion):
    rng = np.random.default_rng(0)
    mean, fold = rng.lognormal(0, 1.2, 40), np.ones(40)
    fold[changed := np.argsort(mean)[[20, 24]]] = 1.3, 1 / 1.3
    groups = [
        rng.poisson(rng.lognormal(0, sd, (40_000, 1)) * rng.gamma(1 / dispersion, dispersion, (40_000, 40)) * means)
        for sd, means in [(0.15, depth * mean / mean.sum()), (1, depth * fold * mean / mean.sum())]
    ]
    table = degman(two_groups(*groups))
    assert table["hit"].iloc[changed].all()
    assert table["hit"].sum() <= 3
