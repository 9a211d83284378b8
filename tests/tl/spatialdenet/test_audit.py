import numpy as np
import pandas as pd
import pytest
from helpers import fingerprint, reloaded, run, thin

import scspatialde as ssd


@pytest.fixture(scope="module")
def shared_audit():
    """A third of the genes truly change."""
    adata = ssd.datasets.tissue_study(n_cells=300, n_genes=300, mean_count=4, de_fraction=0.3)
    run(adata)
    ssd.tl.audit(adata, n_relabellings=50, log2fc=[0.1, 0.6, 2])
    return adata


@pytest.fixture
def audited(shared_audit):
    return shared_audit.copy()


def test_true_effects_do_not_count_as_false_positives(audited):
    table = ssd.get.audit(audited)
    assert len(table) == 18
    assert table["false_positive_rate"].mean() == pytest.approx(0.05, abs=0.02)
    assert table["n_false_calls"].mean() < 0.5


def test_power_is_that_of_thinning_the_cells_and_fitting_again(audited):
    adata = ssd.datasets.tissue_study(n_cells=300, n_genes=300, mean_count=4, de_fraction=0)
    run(adata)
    ssd.tl.audit(adata, log2fc=[0.6])
    found = []
    for first in range(3):
        planted, effects = adata.copy(), 0.6 * np.resize([1] + [0] * 9 + [-1] + [0] * 9, 300)
        thin(planted, planted.obs["condition"] == "treated", np.roll(effects, first))
        found += (run(planted)["padj"][np.roll(effects, first) != 0] < 0.05).tolist()
    assert ssd.get.audit(adata, "power")["power"].item() == pytest.approx(np.mean(found), abs=0.15)
    small, middle, large = ssd.get.audit(audited, "power")["power"]
    assert small < 0.1 < middle < 0.95 < large


def test_stability_is_that_of_leaving_a_subject_out_and_fitting_again(audited):
    table = ssd.get.audit(audited, "stability").set_index("gene")
    assert set(table.index) == set(ssd.get.de_results(audited).query("padj < 0.05")["gene"])
    subject = table["worst_without"].mode()[0]
    worst, refit = table[table["worst_without"] == subject], run(audited, mask_obs=audited.obs["subject"] != subject)
    assert np.abs(np.log10(worst["worst_pval"] / refit["pval"][worst.index])).median() < 0.2
    assert table["stability"][table["pval"] > 1e-3].mean() < 0.8 < table["stability"][table["pval"] < 1e-6].min()


def test_whole_subjects_are_relabelled_and_not_their_sections():
    adata = ssd.datasets.tissue_study(n_subjects=2, n_sections=4, n_cells=100, n_genes=50)
    adata.obs["cut"] = adata.obs["section"].str[-1]
    run(adata, covariates="cut")
    ssd.tl.audit(adata)
    assert len(ssd.get.audit(adata)) == 2


def test_paired_subjects_are_relabelled_within_themselves():
    adata = ssd.datasets.tissue_study(paired=True, n_cells=300, n_genes=200, mean_count=4)
    run(adata)
    ssd.tl.audit(adata, log2fc=[1])
    assert len(ssd.get.audit(adata)) == 3
    assert ssd.get.audit(adata)["false_positive_rate"].mean() == pytest.approx(0.05, abs=0.03)
    assert ssd.get.audit(adata, "power")["power"].item() > 0.7


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_it_survives_saving_and_follows_the_genes(audited, tmp_path, kind):
    hits = ssd.get.audit(audited, "stability")
    adata = reloaded(audited[:, hits["gene"][[4, 1]]].copy(), tmp_path / f"audit.{kind}")
    assert ssd.get.audit(adata, "stability")["pval"].tolist() == hits["pval"][[1, 4]].tolist()
    np.testing.assert_allclose(ssd.get.audit(adata, "power")["power"], ssd.get.audit(audited, "power")["power"])


def test_threads_do_not_matter(fitted):
    tables = []
    for n_jobs in (1, 2):
        ssd.tl.audit(fitted, n_relabellings=3, n_jobs=n_jobs)
        tables.append(ssd.get.audit(fitted, "power"))
    pd.testing.assert_frame_equal(*tables)


def test_refusals(fitted):
    before = fingerprint(fitted)
    for options, message in [
        ({"log2fc": [0]}, "above 0"),
        ({"fdr": 5}, "between"),
        ({"key_added": "spatialdenet"}, "lost"),
    ]:
        with pytest.raises(ValueError, match=message):
            ssd.tl.audit(fitted, **options)
    with pytest.raises(KeyError, match=r"tl\.audit"):
        ssd.get.audit(fitted)
    assert fingerprint(fitted) == before
    run(fitted, mask_obs=fitted.obs["subject"].isin(["control1", "treated1"]))
    with pytest.raises(ValueError, match="too few subjects"):
        ssd.tl.audit(fitted)


def test_the_audit_of_a_replaced_fit_is_refused(fitted):
    ssd.tl.audit(fitted, n_relabellings=1)
    run(fitted, correct_composition=False)
    with pytest.raises(ValueError, match="changed after their audit"):
        ssd.get.audit(fitted)
