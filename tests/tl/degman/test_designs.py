"""Contrasts, splits, storage and awkward input."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_results, degman, fingerprint, two_groups, with_genes
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from statsmodels.stats.multitest import multipletests

import scspatialde as ssd

replicates = pytest.mark.parametrize("subject_key", [None, "subject"])


@pytest.fixture
def three(cells):
    cells.obs["condition"] = cells.obs["condition"].astype(str).mask(np.arange(cells.n_obs) % 3 == 0, "NK/T $x$")
    return cells


@replicates
def test_order_format_and_threads_change_nothing(cells, subject_key):
    expected, rng = degman(cells, subject_key=subject_key), np.random.default_rng(0)
    shuffled = cells[rng.permutation(cells.n_obs), rng.permutation(cells.n_vars)].copy()
    assert_same_results(degman(shuffled, subject_key=subject_key), expected)
    stored_zeros = sparse.csr_array(cells.X.toarray() + 1)
    stored_zeros.data -= 1
    for matrix in (cells.X.toarray().astype(np.uint16), cells.X.tocsc().astype(np.int64), stored_zeros):
        cells.X = matrix
        pd.testing.assert_frame_equal(degman(cells, subject_key=subject_key, n_jobs=1), expected, rtol=1e-6)


@replicates
def test_swapping_the_groups_negates_the_effect(cells, subject_key):
    expected, swapped = (degman(cells, subject_key=subject_key, reference=name) for name in ("control", "treated"))
    assert_same_results(swapped.assign(log2fc=-swapped["log2fc"]), expected)
    assert swapped["change"].equals(expected["change"])
    np.testing.assert_allclose(swapped["mu_compared"], expected["mu_reference"])


def test_repeated_barcodes_are_thinned_independently():
    adata = two_groups(np.full((2000, 5), 4), np.full((2000, 5), 2))
    adata.obs_names = ["AAAC"] * 4000
    with pytest.warns(UserWarning, match="not unique"):
        adata = adata.copy()
    assert degman(adata)["mu_reference"].tolist() == pytest.approx([2] * 5, abs=0.08)


@replicates
def test_each_contrast_is_its_own_comparison(three, subject_key):
    table, condition = degman(three, subject_key=subject_key), three.obs["condition"]
    assert table["contrast"].unique().tolist() == ["NK/T $x$ vs control", "treated vs control"]
    alone = degman(three, subject_key=subject_key, mask_obs=condition != "NK/T $x$")
    pd.testing.assert_frame_equal(table[table["contrast"] == "treated vs control"], alone)

    table = degman(three, subject_key=subject_key, reference="rest")
    assert table["contrast"].nunique() == 3
    three.obs["joined"] = condition.where(condition == "treated", "rest")
    pd.testing.assert_frame_equal(
        table[table["contrast"] == "treated vs rest"],
        degman(three, "joined", subject_key=subject_key, reference="rest"),
    )


def test_a_condition_named_rest(three):
    three.obs["condition"] = three.obs["condition"].replace("control", "rest")
    assert degman(three, reference="rest")["contrast"].nunique() == 2
    assert "rest vs the others" in degman(three, reference=None)["contrast"].tolist()
    assert (three.uns["degman"]["comparisons"][["n_cells_reference", "n_cells_compared"]].sum(axis=1) == 360).all()


@replicates
def test_splits_are_adjusted_within_and_across(cells, subject_key):
    cells.obs["type"] = np.resize(["B", "T"], cells.n_obs).astype(object)
    cells.obs.iloc[[0, 1, 2, -1], -1] = "one treated cell"
    cells.obs.iloc[3:30, -1] = "controls only"
    table = degman(cells, subject_key=subject_key, split_by="type", fdr=0.2)
    lacking, tested = table[~table["split"].isin(["B", "T"])], table[table["split"].isin(["B", "T"])]
    assert len(lacking) == 2 * cells.n_vars
    assert (lacking["status"] == "too_few_cells").all()
    assert not lacking["hit"].any()

    alone = degman(cells, subject_key=subject_key, mask_obs=cells.obs["type"] == "T")
    np.testing.assert_array_equal(table.loc[table["split"] == "T", "padj"], alone["padj"])
    np.testing.assert_allclose(tested["padj_across_splits"], multipletests(tested["pval"], method="fdr_bh")[1])
    assert (table["n_splits_hit"] == (table["padj"] < 0.2).groupby("gene").transform("sum")).all()
    assert table["n_splits_hit"].max() == 2


def test_a_minimum_distance_comes_after_the_fdr_step(cells):
    everything, far = degman(cells), degman(cells, min_distance=0.2)
    assert far["padj"].equals(everything["padj"])
    assert far["hit"].equals(everything["hit"] & (everything["distance"] >= 0.2))
    assert 0 < far["hit"].sum() < everything["hit"].sum()


@replicates
def test_chosen_genes_keep_their_pvalues(cells, subject_key):
    everything, few = (degman(cells, subject_key=subject_key, mask_var=mask) for mask in (None, np.arange(80) < 3))
    assert few["pval"][:3].equals(everything["pval"][:3])
    assert (few["status"][3:] == "not_selected").all()
    assert few["pval"][3:].isna().all()


def test_size_factors_can_keep_a_change_that_all_genes_share():
    adata = ssd.datasets.cell_study(n_genes=60, de_fraction=0, depth_ratio=2, median_count=5, subject_sd=0.1)
    adata.obs["area"] = 70.0
    for subject_key in (None, "subject"):
        table = degman(adata, subject_key=subject_key, size_factor_key="area", correct_composition=False)
        assert table["log2fc"].median() == pytest.approx(1, abs=0.2)
        assert abs(degman(adata, subject_key=subject_key, size_factor_key="area")["log2fc"].median()) < 0.1


def test_one_subject_a_side_is_labelled(cells, caplog):
    table = degman(cells, subject_key="subject", mask_obs=cells.obs["subject"].isin(["control1", "treated1"]))
    assert set(table["status"]) == {"unreplicated"}
    assert "one subject" in caplog.text


@replicates
def test_odd_genes_get_a_status_or_a_sound_test(cells, subject_key):
    treated, first = (cells.obs["condition"] == "treated").to_numpy(), np.arange(cells.n_obs) == 0
    on = treated * np.random.default_rng(0).poisson(5, cells.n_obs)
    table = degman(with_genes(cells, never=0 * on, on=on, spike=1 + 1e6 * first), subject_key=subject_key)
    assert table.loc["never", "status"] == "too_few_counts"
    assert 5 < table.loc["on", "log2fc"] < 15
    assert table.loc["on", "hit"]
    assert table.loc["spike", "status"] == "ok"
    assert_same_results(table[:80], degman(cells, subject_key=subject_key), tolerance=0.3)


def test_cells_left_out_are_counted(cells):
    cells.obs.loc[cells.obs_names[:5], "condition"] = np.nan
    cells.X = cells.X.multiply(
        (np.arange(cells.n_obs) // 61 != 1)[:, None] & (np.arange(cells.n_obs) != 60)[:, None]
    ).tocsr()
    degman(cells, subject_key="subject", mask_obs=np.arange(cells.n_obs) < 304)
    left_out = cells.uns["degman"]["cells_left_out"]
    assert left_out == {"masked": 56, "missing_label": 5, "no_counts": 60, "too_few_cells": 4}


@given(arrays(np.int64, (48, 6), elements=st.sampled_from([0, 0, 0, 1, 2, 50, 10**9])), st.integers(0, 2))
def test_degenerate_matrices_give_a_pvalue_or_a_status(counts, mode):
    counts[:3, 0] = counts[:, 1] = 1
    adata = two_groups(counts[:24], counts[24:])
    adata.obs["subject"] = np.arange(48) // 12
    table = degman(adata, **[{}, {"subject_key": "subject"}, {"variant": "published", "n_permutations": 50}][mode])
    tested = table["status"].isin(["ok", "unreplicated"])
    assert table["status"].isin(["ok", "unreplicated", "too_few_counts", "filtered"]).all()
    assert table["pval"].between(0, 1, inclusive="right").equals(tested)
    assert np.isfinite(table.loc[tested, ["log2fc", "distance"]]).all(axis=None)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x.log1p(), {}, "looks normalised.*`layer='counts'`"),
        (lambda x: x.log1p(), {"variant": "published", "match_depth": True}, "needs raw counts"),
        (lambda x: x / x.sum(axis=1) * 20, {"variant": "published"}, "not log-transformed"),
        (lambda x: x.toarray() - 1.5, {"variant": "published"}, "looks scaled"),
        (lambda x: x * np.nan, {}, "NaN"),
        (lambda x: x * 1e13, {}, "above the limit"),
        (None, {"mask_obs": np.arange(360) <= 180}, "at least 2 usable cells"),
        (None, {"mask_obs": np.arange(360) < 180}, "only the condition 'control'"),
        (None, {"reference": "Control"}, "Choose from"),
        (None, {"min_distance": 15}, "between 0 and 1"),
        (None, {"fdr": "0.05"}, "between 0 and 1"),
        (None, {"n_permutations": 100}, "between 1,000 and"),
        (None, {"match_depth": False, "size_factor_key": "area"}, "would be ignored"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(cells, change, options, message):
    earlier = degman(cells)
    cells.layers["counts"] = cells.X
    cells.X = sparse.csr_matrix(change(cells.X)) if change else cells.X
    before = fingerprint(cells)
    with pytest.raises(ValueError, match=message):
        degman(cells, **options)
    assert fingerprint(cells) == before
    pd.testing.assert_frame_equal(ssd.get.de_results(cells, "degman").set_index("gene"), earlier)


def test_too_few_genes_to_measure_depth(cells):
    with pytest.raises(ValueError, match="`mask_var`"):
        degman(cells[:, :3].copy())


@pytest.mark.filterwarnings("ignore:.*zarr", "ignore:.*Zarr")
@pytest.mark.parametrize("form", ["h5ad", "zarr"])
@pytest.mark.parametrize("options", [{}, {"subject_key": "subject"}, {"variant": "published"}], ids=str)
def test_results_survive_saving_and_subsetting(three, tmp_path, form, options):
    three.obs["type"] = np.where(np.arange(three.n_obs) < 30, "rare/α", "common")  # noqa: RUF001
    table, histograms = degman(three, split_by="type", **options), ssd.get.distribution(three, "gene7")
    getattr(three[:, [7, 2, 3]].copy(), f"write_{form}")(tmp_path / f"study.{form}")
    loaded = getattr(ad, f"read_{form}")(tmp_path / f"study.{form}")[:10, ["gene7", "gene2"]]
    found = ssd.get.de_results(loaded, "degman").set_index("gene")
    pd.testing.assert_frame_equal(found.loc["gene7"], table.loc["gene7"], check_index_type=False)
    pd.testing.assert_frame_equal(ssd.get.distribution(loaded, "gene7"), histograms)


def test_a_table_too_wide_for_one_h5ad_frame(tmp_path):
    adata = ssd.datasets.cell_study(n_subjects=1, n_cells=900, n_genes=6, median_count=3)
    adata.obs["type"] = np.arange(adata.n_obs) % 180
    table = degman(adata, split_by="type", match_depth=False)
    adata.write_h5ad(tmp_path / "wide.h5ad")
    pd.testing.assert_frame_equal(
        ssd.get.de_results(ad.read_h5ad(tmp_path / "wide.h5ad"), "degman").set_index("gene"), table
    )
    degman(adata)
    assert sorted(adata.varm) == ["degman", "degman_levels"]
