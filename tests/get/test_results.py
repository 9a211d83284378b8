import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import run

import scspatialde as ssd


def everything(adata, **split):
    return [
        ssd.get.de_results(adata),
        ssd.get.field(adata, ["gene1", "gene7"], per_cell=True, **split),
        ssd.get.subject_expression(adata, "gene1").astype({"split": str, "subject": str, "condition": str}),
    ]


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
@pytest.mark.parametrize("several", [False, True])
def test_results_survive_saving(study, tmp_path, form, several):
    study.obs["condition"] = study.obs["condition"].cat.rename_categories({"treated": "β/δ $x$"})
    study.obs["kind"] = pd.Categorical(["rare"] * 10 + ["NK/T", "CD4+ T"] * (study.n_obs // 2 - 5))
    run(study, split_by="kind" if several else None)
    split = {"split": "NK/T"} if several else {}
    expected = everything(study, **split)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*([Zz]arr|shard)")  # Notices of anndata's future defaults.
        getattr(study, f"write_{form}")(tmp_path / f"study.{form}")
        loaded = getattr(ad, f"read_{form}")(tmp_path / f"study.{form}")
    for found, wanted in zip(everything(loaded, **split), expected, strict=True):
        pd.testing.assert_frame_equal(found, wanted)

    loaded.uns["tissue_network"]["nodes"]["mark"] = 1
    run(loaded)
    assert "mark" in loaded.uns["tissue_network"]["nodes"], "the stored network should still fit"


def test_results_follow_their_genes(fitted, baseline):
    genes = ["gene9", "gene2", "gene40"]
    subset = fitted[::2, genes]
    pd.testing.assert_frame_equal(ssd.get.de_results(subset).set_index("gene"), baseline.loc[genes])
    pd.testing.assert_frame_equal(
        ssd.get.field(subset, genes, per_cell=True), ssd.get.field(fitted, genes, per_cell=True)[::2]
    )
    pd.testing.assert_frame_equal(*(ssd.get.subject_expression(each, "gene2") for each in (subset, fitted)))


def test_the_field_follows_the_genes_regions(fitted, baseline):
    gene = baseline[baseline["mean_reference"] > 0.5]["field_sd"].idxmax()
    rate = fitted[:, gene].X.toarray().ravel() / np.asarray(fitted.X.sum(axis=1)).ravel()
    by_cell = fitted.obs.assign(rate=rate, field=ssd.get.field(fitted, gene, per_cell=True)[gene])
    by_region = by_cell.groupby("region", observed=True)[["rate", "field"]].mean()
    assert by_region["field"].corr(np.log(by_region["rate"])) > 0.95
    assert by_cell["field"].std() == pytest.approx(baseline.loc[gene, "field_sd"], rel=0.01)


def test_subjects_differ_by_the_fold_change(fitted, baseline):
    gene = baseline["pval"].idxmin()
    means = ssd.get.subject_expression(fitted, gene).groupby("condition")[["adjusted", "unadjusted"]].mean()
    expected = baseline.loc[gene, ["log2fc", "unadjusted_log2fc"]].to_numpy(dtype=float)
    np.testing.assert_allclose(
        means.loc["treated"] - means.loc["control"], expected, atol=0.1
    )  # The test weighs the subjects.


def test_a_field_is_never_laid_on_another_network(fitted):
    ssd.pp.tissue_network(fitted, library_key="section", n_nodes=5)
    with pytest.raises(ValueError, match="rebuilt"):
        ssd.get.field(fitted, "gene0", per_cell=True)


def test_errors_name_the_remedy(study, fitted):
    with pytest.raises(KeyError, match=r"tl\.spatialdenet"):
        ssd.get.de_results(study)
    with pytest.raises(KeyError, match=r"nearest are.*gene12"):
        ssd.get.field(fitted, "GENE12")
    fitted.uns["spatialdenet"]["format_version"] += 1
    with pytest.raises(ValueError, match="newer"):
        ssd.get.de_results(fitted)
