"""Where and why genes change: cell types, spillover, regions and their shares."""

import numpy as np
import pandas as pd
import pytest
from helpers import by_subject, reloaded, run, thin
from scipy import stats

import scspatialde as ssd


def from_left(adata):
    return pd.Series(adata.obsm["spatial"][:, 0]).groupby(adata.obs["section"].to_numpy()).rank(pct=True).to_numpy()


def test_spillover_is_flagged_and_true_hits_mostly_are_not():
    adata = ssd.datasets.cell_type_study(n_types=3, n_cells=1200, n_genes=150, expansion=5, leak=0.15, de_fraction=0.1)
    table = run(adata, split_by="cell_type").assign(changes=adata.varm["true_log2fc"].T.to_numpy().ravel() != 0)
    np.testing.assert_allclose(table["padj_across_splits"], stats.false_discovery_control(table["pval"]))
    hits = table[(table[["padj", "unadjusted_padj"]] < 0.05).any(axis=1) & (table["split"] != "type3")]
    leaked = hits[~hits["changes"] & (adata.var["marker_of"] == "type3")[hits.index]]
    assert len(leaked) >= 10
    assert leaked["spillover"].mean() >= 0.8
    assert hits.loc[hits["changes"], "spillover"].mean() <= 0.2


def test_a_rare_type_gets_coarser_nodes_and_a_field_on_all(study):
    study.obs["kind"] = np.where(np.arange(study.n_obs) % 10, "common", "rare")
    run(study, split_by="kind")
    common, rare = (ssd.get.field(study, "gene0", split=name)["gene0"] for name in ("common", "rare"))
    assert rare.notna().all()
    assert rare.nunique() < common.nunique() / 2


@pytest.fixture(scope="module")
def shared_lesions():
    """A lesion marks genes 0 to 19 and grows when treated. Genes 15 to 34 change, and 35 to 39 only in a small rim."""
    adata = ssd.datasets.tissue_study(n_cells=1000, n_genes=200, mean_count=6, de_fraction=0)
    treated, genes = (adata.obs["condition"] == "treated").to_numpy(), np.arange(200)
    edge = by_subject(adata, [0.17, 0.2, 0.22, 0.25, 0.5, 0.55, 0.57, 0.62])
    adata.obs["zone"] = np.select([from_left(adata) < edge, from_left(adata) > 0.93], ["lesion", "rim/edge"], "rest")
    thin(adata, adata.obs["zone"] == "lesion", 3.0 * (genes < 20))
    thin(adata, treated, np.where((genes >= 15) & (genes < 35), np.resize([1.2, -1.2], 200), 0))
    thin(adata, treated & (adata.obs["zone"] == "rim/edge"), -2.0 * ((genes >= 35) & (genes < 40)))
    run(adata, by_region="zone")
    return adata


@pytest.fixture
def lesions(shared_lesions):
    return shared_lesions.copy()


def test_hits_are_labelled_by_their_cause(lesions):
    table = ssd.get.de_results(lesions)[:35]
    right = table["cause"] == np.repeat(["mix", "both", "within"], [15, 5, 15])
    assert table["cause"].notna().mean() > 0.8
    assert right[table["cause"].notna()].mean() >= 0.85
    np.testing.assert_allclose(table["mix_log2fc"], table["unadjusted_log2fc"] - table["log2fc"], atol=0.05)


def test_a_change_in_a_small_region_is_found_there(lesions):
    table, regions = ssd.get.de_results(lesions), ssd.get.de_results(lesions, "spatialdenet_regions")
    assert (table["padj"][35:40] > 0.05).all()
    assert (table[["any_region_padj", "regions_differ_padj"]][35:40] < 0.05).sum().min() >= 4
    assert (table["regions_differ_padj"][20:35] < 0.05).sum() <= 1
    assert (table["any_region_pval"][40:] < 0.05).mean() < 0.1
    effects = regions.pivot(index="gene", columns="split", values="log2fc").loc[lesions.var_names[35:40]].mean()
    assert effects.to_dict() == pytest.approx({"lesion": 0, "rest": 0, "rim/edge": -2}, abs=0.35)


def test_shares_of_regions_get_a_t_test_on_the_angular_scale(lesions):
    shares = pd.crosstab(lesions.obs["subject"], lesions.obs["zone"], normalize="index")["lesion"].to_numpy()
    row = ssd.get.region_shares(lesions).set_index("region").loc["lesion"]
    assert (row["share_reference"], row["share_compared"]) == pytest.approx((shares[:4].mean(), shares[4:].mean()))
    assert row["pval"] == pytest.approx(stats.ttest_ind(*np.arcsin(np.sqrt(shares)).reshape(2, 4)).pvalue, rel=0.02)


def test_regions_are_tested_again_after_reloading_and_go_with_their_fit(lesions, tmp_path):
    adata = reloaded(lesions, tmp_path / "regions.h5ad")
    ssd.tl.contrast(adata, compared="control", reference="treated")
    first, second = (ssd.get.de_results(adata, f"{key}_regions") for key in ("spatialdenet", "contrast"))
    np.testing.assert_allclose(first["log2fc"], -second["log2fc"], atol=1e-6)
    run(adata)
    assert not [key for key in [*adata.uns, *adata.varm] if key.startswith("spatialdenet_regions")]
    with pytest.raises(KeyError, match="by_region"):
        ssd.get.region_shares(adata)


def test_communities_are_the_regions_of_the_tissue_and_cross_with_cell_types(study, tmp_path):
    study.obs["kind"] = np.resize(["A", "B"], study.n_obs)
    run(study, by_region=True, split_by="kind")
    together = pd.crosstab(study.obs["spatialdenet_region"], study.obs["region"])
    assert together.max(axis=1).sum() / study.n_obs > 0.65
    regions = ssd.get.de_results(reloaded(study, tmp_path / "crossed.zarr"), "spatialdenet_regions")
    assert set(regions["split"]) == set(study.obs["spatialdenet_regions"].cat.categories)
    assert regions.query("split == 'A in region 1'")["pval"].notna().mean() > 0.9


def test_tissue_that_an_arm_lacks_is_reported():
    adata = ssd.datasets.tissue_study(n_cells=800, n_genes=100, mean_count=4, de_fraction=0)
    run(adata)
    assert adata.uns["spatialdenet"]["comparisons"][["lacking_reference", "lacking_compared"]].max(axis=None) < 0.06
    thin(adata, (adata.obs["condition"] == "treated") & (from_left(adata) < 0.3), np.resize([3.0, 0, -3.0, 0], 100))
    run(adata)
    row = adata.uns["spatialdenet"]["comparisons"].iloc[0]
    assert row["lacking_reference"] == pytest.approx(0.3, abs=0.12)
    assert row["lacking_compared"] < 0.1
