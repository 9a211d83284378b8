import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_results, by_subject, fingerprint, reloaded, run

import scspatialde as ssd


def contrast(adata, *term, **options):
    ssd.tl.contrast(adata, *term, **options)
    return ssd.get.de_results(adata, "contrast").set_index("gene")


@pytest.fixture(scope="module")
def shared_three():
    adata = ssd.datasets.tissue_study(n_subjects=6, n_cells=200, n_genes=100, mean_count=4)
    adata.obs["condition"] = by_subject(adata, ["control"] * 3 + ["NK/T $x$"] * 3 + ["treated"] * 6)
    adata.obs["sex (m-f)"] = by_subject(adata, list("FMFMFM" * 2))
    run(adata, covariates="sex (m-f)")
    return adata


@pytest.fixture
def three(shared_three):
    return shared_three.copy()


def test_another_pair_is_what_a_new_fit_gives(three):
    found = contrast(three, compared="treated", reference="NK/T $x$")
    refit = run(three, reference="NK/T $x$", covariates="sex (m-f)").query("contrast == 'treated vs NK/T $x$'")
    assert_same_results(found, refit, tolerance=2e-3)
    np.testing.assert_allclose(found["mean_reference"], refit["mean_reference"])


def test_another_design_is_what_a_new_fit_gives(three):
    found = contrast(three, design="~ condition")
    pd.testing.assert_frame_equal(found, run(three), atol=1e-5, rtol=1e-3)


def test_a_list_of_levels_is_their_mean(three):
    each = ssd.get.de_results(three).pivot(index="gene", columns="contrast", values="log2fc")
    found = contrast(three, compared=["treated", "NK/T $x$"])
    np.testing.assert_allclose(found["log2fc"], each.mean(axis=1)[found.index], atol=0.03)


def test_a_whole_term_has_a_pvalue_and_no_single_effect(three):
    table = contrast(three, "condition")
    assert set(table["contrast"]) == {"any change with condition"}
    assert table["log2fc"].isna().all()
    assert (table["padj"][three.var["is_de"]] < 0.05).mean() >= 0.8
    assert (table["pval"][~three.var["is_de"]] < 0.05).mean() < 0.12
    assert set(contrast(three, "sex (m-f)")["contrast"]) == {"M vs F"}


def test_a_threshold_and_shrinkage_only_ever_weaken(fitted, baseline):
    table = contrast(fitted, log2fc_threshold=0.6)
    assert (table["pval"] >= 0.98 * baseline["log2fc_pval"]).all()
    assert table["pval"][table["log2fc"].abs() < 0.6].min() > 0.45
    assert table["pval"][table["log2fc_low"] > 0.6].max() < 0.05
    assert (baseline["log2fc_shrunk"] / baseline["log2fc"]).between(0, 1).all()


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_it_needs_neither_the_counts_nor_all_genes_after_reloading(three, tmp_path, kind):
    expected, genes = ssd.get.de_results(three).set_index("gene"), ["gene7", "gene3", "gene50"]
    adata = reloaded(three[:5, genes].copy(), tmp_path / f"fit.{kind}")
    adata.X = None
    found = contrast(adata)
    pd.testing.assert_frame_equal(
        found, pd.concat([rows.loc[genes] for _, rows in expected.groupby("contrast", sort=False)])
    )
    assert ssd.get.field(adata, "gene3", key="contrast").equals(ssd.get.field(three, "gene3"))
    assert ssd.get.de_results(reloaded(adata, tmp_path / f"again.{kind}"), "contrast")["pval"].notna().all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"term": "sex"}, KeyError, r"sex \(m-f\)"),
        ({"term": ["condition", "sex (m-f)"]}, ValueError, "does not cross"),
        ({"compared": "Treated"}, ValueError, "'treated'"),
        ({"compared": "control"}, ValueError, "different levels"),
        ({"at": {"condition": "control"}}, ValueError, "is in the term"),
        ({"at": {"sex (m-f)": "F"}}, ValueError, "the same effect at every"),
        ({"at": "F"}, TypeError, "must map"),
        ({"design": "~ condition + region"}, KeyError, "does not describe the fit's samples"),
        ({"key_added": "spatialdenet"}, ValueError, "would be lost"),
        ({"key": "other"}, KeyError, "tl.spatialdenet"),
    ],
)
def test_refusals(three, options, error, message):
    before = fingerprint(three)
    with pytest.raises(error, match=message):
        ssd.tl.contrast(three, **options)
    assert fingerprint(three) == before


def test_a_stored_formula_is_checked_before_it_is_evaluated(fitted):
    fitted.uns["spatialdenet"]["params"]["design"] = "condition + print(1)"
    with pytest.raises(ValueError, match="cannot call"):
        ssd.tl.contrast(fitted)


def test_results_without_a_fit_say_so(study, request):
    run(study, variant="published")
    for adata in (study, ad.read_h5ad(request.config.rootpath / "tests" / "stored" / "genes_format1.h5ad")):
        with pytest.raises(ValueError, match="keep no fit"):
            ssd.tl.contrast(adata)
