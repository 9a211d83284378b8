import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_results, calls, run

import scspatialde as ssd


def test_swapping_the_arms_negates_the_effects(study, baseline):
    table = run(study, reference="treated")
    assert set(table["contrast"]) == {"control vs treated"}
    assert_same_results(table.assign(log2fc=-table["log2fc"]), baseline)
    np.testing.assert_allclose(table["log2fc_low"], -baseline["log2fc_high"], atol=1e-4)
    np.testing.assert_allclose(table["mean_reference"], baseline["mean_compared"])


def test_summaries_are_those_of_the_cells(study, baseline):
    for side, condition in [("reference", "control"), ("compared", "treated")]:
        counts = study[study.obs["condition"] == condition].X.toarray()
        np.testing.assert_allclose(baseline[f"mean_{side}"], counts.mean(axis=0), rtol=1e-5)
        np.testing.assert_allclose(baseline[f"detection_{side}"], (counts > 0).mean(axis=0))
    excludes_zero = (baseline["log2fc_low"] > 0) | (baseline["log2fc_high"] < 0)
    assert (excludes_zero == (baseline["log2fc_pval"] < 0.05)).all()


@pytest.mark.parametrize("variant", ["default", "published"])
def test_each_of_three_conditions_is_compared_with_the_reference(variant):
    adata = ssd.datasets.tissue_study(n_subjects=6, n_cells=400, n_genes=150, subject_sd=0.05, mean_count=3)
    sham = adata.obs["subject"].isin(["control1", "control2", "control3"])
    adata.obs["condition"] = np.where(sham, "a sham", adata.obs["condition"])
    tables = dict(list(run(adata, variant=variant).groupby("contrast")))
    assert list(tables) == ["a sham vs control", "treated vs control"]
    assert calls(tables["a sham vs control"], adata.var)[0] <= 1
    assert calls(tables["treated vs control"], adata.var)[0] >= 12


def test_pairing_is_used_and_a_subject_without_a_visit_stays():
    adata = ssd.datasets.tissue_study(paired=True, n_cells=500, n_genes=200)
    adata = adata[adata.obs["section"] != "treated4.1"].copy()
    paired = run(adata)
    assert adata.uns["spatialdenet"]["comparisons"]["n_subjects_reference"].tolist() == [4]
    assert (paired["log2fc_se"] / run(adata, subject_key="section")["log2fc_se"]).median() < 0.7


@pytest.mark.parametrize("distance", [0, 240, 5000])
def test_conditions_may_share_a_section(distance):
    adata = ssd.datasets.tissue_study(paired=True, n_cells=400, n_genes=150, mean_count=3)
    adata.obs["section"] = adata.obs["subject"]
    adata.obsm["spatial"][adata.obs["condition"] == "treated", 0] += distance
    true, false = calls(run(adata), adata.var)
    assert true >= 11
    assert false <= 2


def test_one_slide_with_all_subjects_is_as_good_as_a_slide_each(study, baseline):
    study.obsm["spatial"][:, 0] += 1000 * study.obs["subject"].cat.codes.to_numpy(dtype=int)
    study.obs["section"] = "slide"
    ssd.pp.tissue_network(study, library_key="section")
    assert_same_results(run(study), baseline)


@pytest.mark.parametrize(
    ("labels", "reference"),
    [
        ([False, True], False),
        ([5, 2], 5),
        ([0.0, 1.0], 0),
        ([0, 1], "0"),
        (np.float32([0.1, 0.5]), 0.1),
        ([0.0, 0.5], "0.0"),
    ],
)
def test_labels_of_any_type_are_categories(study, baseline, labels, reference):
    study.obs["condition"] = np.array(labels)[study.obs["condition"].cat.codes]
    study.obs["subject"] = 7 - study.obs["subject"].cat.codes
    study.obs["section"] = study.obs["section"].cat.add_categories("unused").cat.rename_categories(lambda x: x[::-1])
    assert_same_results(run(study, reference=reference), baseline)


def test_cells_without_a_label_or_counts_are_left_out_and_counted(study):
    for offset, column in enumerate(["condition", "subject", "section"]):
        study.obs[column] = study.obs[column].astype(object).mask(np.arange(study.n_obs) % 100 == offset)
    study.obs.loc["cell3", "condition"] = " "
    study.X = study.X.multiply(np.arange(study.n_obs)[:, None] != 4).tocsr()
    table = run(study)
    assert set(table["contrast"]) == {"treated vs control"}
    assert study.uns["spatialdenet"]["cells_left_out"] == {
        "masked": 0,
        "missing_label": 73,
        "no_counts": 1,
        "too_few_cells": 0,
    }
    assert study.uns["spatialdenet"]["samples"]["n_cells"].sum() == study.n_obs - 74


def test_a_section_of_three_cells_is_handled(study):
    adata = study[397:].copy()
    assert run(adata)["pval"].notna().all()
    assert adata.uns["spatialdenet"]["cells_left_out"]["too_few_cells"] == 3
    adata.obs["subject"] = adata.obs["subject"].astype(str).replace("control1", "control2")
    assert run(adata)["pval"].notna().all()
    assert adata.uns["spatialdenet"]["samples"]["n_cells"].max() == 403


def test_a_lone_subject_labels_only_its_own_contrast(study):
    study.obs["condition"] = np.where(study.obs["subject"] == "treated1", "lone", study.obs["condition"])
    statuses = run(study).groupby("contrast")["status"].agg(set).to_dict()
    assert statuses == {"lone vs control": {"unreplicated"}, "treated vs control": {"ok"}}


def test_stray_spaces_and_missing_values_as_text_form_no_group(study):
    ssd.pp.tissue_network(study, library_key="section", n_nodes=7)
    study.obs["subject"] = study.obs["subject"].astype(str) + np.where(np.arange(study.n_obs) % 2, " ", "")
    study.obs["condition"] = np.where(np.arange(study.n_obs) < 5, "nan", study.obs["condition"])
    assert set(run(study)["contrast"]) == {"treated vs control"}
    assert len(study.uns["spatialdenet"]["samples"]) == 6
    assert study.obs["tissue_network"].nunique() == 6 * 7


def test_splits_equal_masks_and_an_untestable_one_gets_a_status(study):
    kind = np.where(np.arange(study.n_obs) % 2, "T/NK", "B")
    kind[:20] = "rare"
    study.obs["kind"] = kind
    tables = dict(list(run(study, split_by="kind").groupby("split")))
    assert set(tables["rare"]["status"]) == {"too_few_cells"}
    assert tables["rare"]["pval"].isna().all()
    assert_same_results(tables["T/NK"], run(study, mask_obs=kind == "T/NK"))


def test_a_masked_condition_forms_no_contrast(study):
    study.obs["condition"] = np.where(study.obs["subject"] == "treated1", "other", study.obs["condition"])
    assert set(run(study, mask_obs=study.obs["condition"] != "other")["contrast"]) == {"treated vs control"}


def test_choosing_genes_changes_only_the_adjustment(study, baseline):
    table = run(study, mask_var=np.arange(study.n_vars) < 3)
    assert_same_results(table, baseline[:3])
    assert table["padj"][:3].max() == pytest.approx(baseline["pval"][:3].max())
    assert set(table["status"][3:]) == {"not_selected"}


def test_the_users_size_factors_are_the_denominator(study):
    study.obs["area"] = np.asarray(study.X.sum(axis=1)).ravel()
    options = {"size_factor_key": "area", "correct_composition": False}
    plain = run(study, **options)
    study.obs["area"] *= np.where(study.obs["condition"] == "treated", 2, 1)
    shift = pd.DataFrame({name: run(study, **options)[name] - plain[name] for name in ("log2fc", "unadjusted_log2fc")})
    np.testing.assert_allclose(shift.median(), -1, atol=0.1)
    assert abs(run(study, size_factor_key="area")["log2fc"].median()) < 0.06
