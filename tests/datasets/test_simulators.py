import numpy as np
import pytest

import scspatialde as ssd


def mean_by_condition(adata):
    return [np.asarray(adata[adata.obs["condition"] == name].X.mean(axis=0)).ravel() for name in ("control", "treated")]


@pytest.mark.parametrize("simulate", [ssd.datasets.tissue_study, ssd.datasets.spatialdenet_paper])
def test_a_seed_fixes_the_data(simulate):
    first, again, other = (simulate(n_cells=50, n_genes=20, rng=seed).X for seed in (1, 1, 2))
    assert (first != again).nnz == 0
    assert (first != other).nnz > 0


def test_the_papers_counts_have_its_means():
    adata = ssd.datasets.spatialdenet_paper(n_cells=5000, n_genes=50)
    squared = np.add.outer(*[(np.linspace(0.005, 0.995, 100) - 0.5) ** 2] * 2)
    for found, time, effect in zip(mean_by_condition(adata), (1, 2), (0, adata.var["log2fc"]), strict=True):
        np.testing.assert_allclose(found, 0.6 * np.exp(1 + np.exp(-2 * time * squared)).mean() * 2**effect, rtol=0.1)


def test_true_effects_hold_within_a_region():
    adata = ssd.datasets.tissue_study(n_genes=100, de_fraction=0.3, subject_sd=0, mean_count=10)
    control, treated = mean_by_condition(adata[adata.obs["region"] == "region2"])
    assert adata.var["is_de"].sum() == 30
    assert np.std(np.log2(treated / control) - adata.var["log2fc"]) < 0.1
