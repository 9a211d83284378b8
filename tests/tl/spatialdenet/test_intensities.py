import numpy as np
import pytest
import scanpy as sc
from helpers import assert_same_results, calls, fingerprint, load, run
from scipy import sparse

import scspatialde as ssd


def stains(zeros, rng=0):
    adata = ssd.datasets.tissue_study(n_cells=500, n_genes=60, mean_count=200, region_imbalance=1.5, rng=rng)
    values = (adata.X.toarray() + 1) * np.random.default_rng(0).lognormal(0, 0.5, adata.shape)
    adata.X = np.where(values >= np.quantile(values, zeros, axis=0), values, 0)
    return adata


@pytest.mark.parametrize("zeros", [0, 0.3])
def test_changed_markers_are_found_and_regions_are_adjusted_for(zeros):
    found = []
    for seed in range(5):
        adata = stains(zeros, seed)
        table = run(adata, family="lognormal")
        found.append(calls(table, adata.var))
    true, false = np.sum(found, axis=0)
    assert true >= 24
    assert false <= 3
    errors = table[["log2fc", "unadjusted_log2fc"]].sub(adata.var["log2fc"], axis=0).abs().mean()
    assert errors["log2fc"] < min(0.2, 0.7 * errors["unadjusted_log2fc"])
    assert table["activation_pval"].notna().any() == (zeros > 0)
    np.testing.assert_allclose(table["mean_reference"], adata.X[adata.obs["condition"] == "control"].mean(axis=0))


def test_the_markers_units_and_format_do_not_matter_and_the_input_is_kept():
    adata = stains(0.3)
    expected, level = run(adata, family="lognormal"), ssd.get.subject_expression(adata, "gene1")["adjusted"]
    adata.X = sparse.csr_matrix(adata.X * np.resize([1e-6, 4, 1e9], 60))
    before = adata.X.copy()
    assert_same_results(run(adata, family="lognormal"), expected)
    np.testing.assert_allclose(ssd.get.subject_expression(adata, "gene1")["adjusted"], level + 2, atol=1e-3)
    assert (before != adata.X).nnz == 0


def test_scanpys_logs_are_undone(study):
    sc.pp.normalize_total(study)
    expected = run(study, family="lognormal")
    assert (expected["log2fc"] / study.var["log2fc"])[study.var["is_de"]].median() == pytest.approx(1, abs=0.2)
    sc.pp.log1p(study)
    assert_same_results(run(study, family="lognormal"), expected, tolerance=1e-3)


def test_degenerate_markers_get_a_status_or_a_sound_test():
    adata = stains(0)
    adata.X[:, :4] = 0
    adata.X[:, 1], adata.X[::3, 2], adata.X[:, 3] = 5, 1, 1 + 1e6 * (np.arange(adata.n_obs) == 7)
    table = run(adata, family="lognormal")
    assert table["status"].iloc[0] == "too_few_counts"
    assert not (table["padj"][:4] < 0.05).any()
    assert (table["status"][4:] == "ok").all()


def test_scaled_values_are_refused_and_fractions_point_to_the_family():
    adata = stains(0)
    with pytest.raises(ValueError, match="family='lognormal'"):
        run(adata)
    adata.X -= 100
    before = fingerprint(adata)
    with pytest.raises(ValueError, match="before scaling"):
        run(adata, family="lognormal")
    assert fingerprint(adata) == before


def test_a_real_protein_panel_converges_and_is_calibrated():
    adata = load("keren_tnbc_mibi")[::5].copy()
    adata.obs["condition"] = np.where(adata.obs["patient"].astype("category").cat.codes % 2, "treated", "control")
    table = run(adata, subject_key="patient", library_key="image", family="lognormal")
    assert (table["status"] == "ok").all()
    ssd.tl.audit(adata, n_relabellings=20)
    assert 0.01 < ssd.get.audit(adata)["false_positive_rate"].mean() < 0.07
