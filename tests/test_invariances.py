"""What must not change a conclusion. Each example changes several such things at once."""

import numpy as np
import pandas as pd
import pytest
from analyses import (
    ANALYSES,
    SPATIAL,
    analyse_cohort,
    analysed,
    assert_same_tests,
    expected,
    small_cohort,
    small_study,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse

import scspatialde as ssd

# Each example is a fit, and a seed does not shrink to anything simpler.
few = settings(max_examples=2, phases=[Phase.generate])
seeds = st.integers(1, 2**32)
formats = st.sampled_from([sparse.csc_matrix, lambda x: x.toarray().astype(np.uint16), sparse.csr_array])
units = st.sampled_from([1e3, 1e-6, 0.37])
ODD_LABELS = ["NK/T", "CD4+ T", "α-cell", "$x$", "None", "007", "7", "a:b", "1.5", "x y", "Z", "`q`"]  # noqa: RUF001


def shuffled(adata, rng):
    return adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()


def rename(adata, column, rng):
    """Give a column odd labels in another order, as plain text. Return the old ones by the new."""
    old = adata.obs[column].unique().tolist()
    new = rng.permutation(ODD_LABELS)[: len(old)].tolist()
    adata.obs[column] = adata.obs[column].astype(object).map(dict(zip(old, new, strict=True)))
    return dict(zip(new, old, strict=True))


@pytest.mark.parametrize("name", ANALYSES)
@few
@given(seed=seeds, convert=formats, unit=units, n_jobs=st.integers(2, 3))
def test_order_names_format_unit_and_threads(name, seed, convert, unit, n_jobs):
    rng = np.random.default_rng(seed)
    adata = shuffled(small_study(), rng)
    adata.X = convert(adata.X)
    adata.obsm["spatial"] = pd.DataFrame(adata.obsm["spatial"] * unit, adata.obs_names, ["x", "y"])
    # New names also put the subjects in another order.
    old = {column: rename(adata, column, rng) for column in ("subject", "section", "kind", "zone")}
    table = ANALYSES[name](adata, n_jobs=n_jobs)
    table["split"] = table["split"].astype(str).replace(old["zone" if name == "regions" else "kind"])
    assert_same_tests(table, expected(name))


@pytest.mark.parametrize("name", ANALYSES)
def test_swapping_the_arms_negates_the_effects(name):
    table = ANALYSES[name](small_study(), reference="treated")
    table["contrast"] = table["contrast"].str.replace("control vs treated", "treated vs control")
    assert_same_tests(table.assign(log2fc=-table["log2fc"]), expected(name))
    if name in SPATIAL:
        effects = table.dropna(subset="log2fc")
        assert (effects["log2fc"] * effects["log2fc_shrunk"] >= 0).all()


@pytest.mark.parametrize("method", ["smoothie", "wgcna", "hdwgcna", "spacex"])
@few
@given(seed=seeds, convert=formats, unit=units)
def test_networks(method, seed, convert, unit):
    adata, rng = ssd.datasets.patient_cohort(n_patients=3, n_cells=120, n_genes=8), np.random.default_rng(seed)
    options = {"subject_key": "patient", "library_key": "section", "method": method}
    options |= {"metacell_size": 8} if method == "hdwgcna" else {}
    options |= {"cluster_key": "cell_type"} if method in ("hdwgcna", "spacex") else {}
    before = ssd.pp.coexpression(adata, **options, n_jobs=1)
    adata = shuffled(adata, rng)
    adata.X, adata.obsm["spatial"] = convert(adata.X), adata.obsm["spatial"] * unit
    old = {column: rename(adata, column, rng) for column in ("patient", "section", "cell_type")}
    after = ssd.pp.coexpression(adata, **options, n_jobs=2)
    before = before[after.obs_names.map(old["patient"]), after.var_names]
    np.testing.assert_allclose(ssd.get.networks(after), ssd.get.networks(before), atol=1e-4)
    np.testing.assert_allclose(after.X, before.X, rtol=1e-6)


@few
@given(seed=seeds, unit=units)
def test_order_of_patients_and_genes_unit_of_time_and_threads(seed, unit):
    cohort, other = analysed("cohort"), shuffled(small_cohort(), np.random.default_rng(seed))
    other.obs["months"] *= unit
    analyse_cohort(other, n_jobs=2)
    other = other[cohort.obs_names, cohort.var_names]
    # Cross-validation draws nothing but its folds; the chains differ by their sampling error.
    pd.testing.assert_frame_equal(other.obsm["cross_validate"], cohort.obsm["cross_validate"], atol=1e-3)
    np.testing.assert_allclose(other.varm["bsnmani"], cohort.varm["bsnmani"], atol=0.01)
    np.testing.assert_allclose(other.obsm["X_bsnmani"], cohort.obsm["X_bsnmani"], atol=0.05)
    assert other.obsm["predict"]["prediction"].corr(cohort.obsm["predict"]["prediction"]) > 0.99
    # The weights of genes in no subnetwork are that error alone.
    planted = cohort.var["module"] >= 0
    assert other.varm["modules"]["module"][planted].tolist() == cohort.varm["modules"]["module"][planted].tolist()


def test_swapping_the_classes_mirrors_the_predictions():
    cohort = small_cohort()[:16].copy()
    for positive in (True, False):
        options = {"n_subnetworks": 2, "n_folds": "leave_one_out", "baselines": [], "key_added": f"of_{positive}"}
        ssd.tl.cross_validate(cohort, outcome="relapse", positive=positive, **options)
    np.testing.assert_allclose(cohort.obsm["of_True"], 1 - cohort.obsm["of_False"], atol=1e-4)


def audit_tables(adata, n_jobs):
    ANALYSES["splits"](adata, n_jobs=n_jobs)
    # Enough relabellings to try all, so that chance does not choose among them.
    ssd.tl.audit(adata, n_relabellings=100, fdr=0.3, n_jobs=n_jobs)
    return {name: ssd.get.audit(adata, name) for name in ("false_positives", "stability", "power")}


def test_audit_whatever_the_order_names_and_threads():
    before = audit_tables(small_study(), 1)
    for name, table in audit_tables(small_study(), 2).items():
        pd.testing.assert_frame_equal(table, before[name])
    rng = np.random.default_rng(1)
    adata = shuffled(small_study(), rng)
    old = {column: rename(adata, column, rng) for column in ("subject", "section", "kind")}
    after = audit_tables(adata, 2)
    after["stability"]["worst_without"] = after["stability"]["worst_without"].map(old["subject"])
    # Power is left out: the genes that get its effects are drawn at random.
    for name, keys in {"false_positives": ["false_positive_rate", "n_false_calls"], "stability": ["gene"]}.items():
        after[name]["split"] = after[name]["split"].map(old["kind"])
        found, wanted = (
            pd.DataFrame(each[name].drop(columns="relabelling", errors="ignore").to_dict("list")).sort_values(
                ["split", *keys], ignore_index=True
            )
            for each in (after, before)
        )
        assert len(wanted)
        pd.testing.assert_frame_equal(found, wanted, rtol=1e-2)
