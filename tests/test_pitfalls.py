"""Ordinary inputs that trip other tools, through each design and each tool that they can reach."""

import tracemalloc
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from analyses import (
    ANALYSES,
    SHORT_CHAINS,
    SPATIAL,
    SURVIVAL,
    analyse_cohort,
    analysed,
    assert_same_tests,
    expected,
    gene_sets,
    small_cohort,
    small_study,
)
from helpers import by_subject, degman, fingerprint, run, with_genes
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import scspatialde as ssd
from scspatialde._core import compute

every_analysis = pytest.mark.parametrize("name", ANALYSES)
networks = partial(ssd.pp.coexpression, subject_key="subject", library_key="section")


def without_communities(table):
    """In so small a study, some have too few cells to be tested."""
    return table[~table["split"].str.startswith("region ")]


@pytest.fixture
def adata():
    return small_study()


#: Each tool, with the object that it takes and a function that it calls in the middle of its work.
TOOLS = {
    "tissue_network": ("study", partial(ssd.pp.tissue_network, library_key="section"), "pp._tissue_network.checksum"),
    "spatialdenet": ("study", partial(run, by_region=True), "tl._spatialdenet.answer"),
    "contrast": ("study", ssd.tl.contrast, "tl._contrast.answer"),
    "audit": ("study", partial(ssd.tl.audit, n_relabellings=1), "tl._audit.planted_test"),
    "degman": ("study", degman, "tl._degman.analyse"),
    "coexpression": ("study", networks, "pp._coexpression.build"),
    "enrich": ("study", lambda a: ssd.tl.enrich(a, gene_sets(a), fdr=0.9), "tl._enrich.over_represented"),
    "bsnmani": ("cohort", partial(ssd.tl.bsnmani, **SHORT_CHAINS), "tl._bsnmani.fit_cohort"),
    "cross_validate": (
        "cohort",
        partial(ssd.tl.cross_validate, outcome="score", n_subnetworks=2, n_folds=2, baselines=[]),
        "tl._cross_validate.run_folds",
    ),
    "modules": ("cohort", ssd.tl.modules, "tl._modules.find_modules"),
    "predict": ("cohort", lambda cohort: ssd.tl.predict(cohort, cohort), "tl._predict.linear_predictor"),
}


@pytest.mark.parametrize("name", TOOLS)
def test_an_interrupt_leaves_earlier_results_as_they_were(name, monkeypatch):
    kind, tool, inner = TOOLS[name]
    adata, blas_threads = analysed(kind), []

    def interrupt(*_, **__):
        blas_threads.append({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})
        raise KeyboardInterrupt

    def state():
        stored = [value for slot in (adata.uns, adata.varm, adata.obsm) for value in slot.values()]
        return fingerprint(adata), [id(value) for value in stored]

    monkeypatch.setattr(f"scspatialde.{inner}", interrupt)
    before = state()
    with threadpool_limits(2), pytest.raises(KeyboardInterrupt):
        tool(adata)
    assert state() == before
    # These two take no `n_jobs`, and have next to no linear algebra.
    assert blas_threads[0] == {1} or name in ("enrich", "predict")


@pytest.mark.parametrize(
    "name", ["spatialdenet", "contrast", "audit", "degman", "coexpression", "bsnmani", "cross_validate"]
)
def test_n_jobs_bounds_the_threads(name, monkeypatch):
    kind, tool, _ = TOOLS[name]
    sizes, pool = [], compute.ThreadPoolExecutor
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(compute, "ThreadPoolExecutor", lambda size: sizes.append(size) or pool(size))
    tool(analysed(kind), n_jobs=2)
    assert max(sizes) <= 2


@pytest.mark.parametrize("name", sorted(set(TOOLS) - {"tissue_network"}))
@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_repeated_gene_names_are_refused_with_the_fix(name):
    kind, tool, _ = TOOLS[name]
    adata = analysed(kind)
    adata.var_names = ["twice", "twice", *adata.var_names[2:]]
    with pytest.raises(ValueError, match=r"'twice'.*var_names_make_unique"):
        tool(adata)
    if kind == "study":
        with pytest.raises(ValueError, match="var_names_make_unique"):
            ssd.get.subject_expression(adata, adata.var_names[5])


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
@pytest.mark.parametrize(
    "tool",
    [
        partial(run, family="lognormal"),
        degman,
        TOOLS["tissue_network"][1],
        partial(networks, method="spacex"),
        partial(networks, normalize="log"),
    ],
)
def test_impossible_values_are_refused(adata, tool, value):
    adata.X.data[0] = value
    with pytest.raises(ValueError, match=r"NaN or infinite|negative"):
        tool(adata)


@pytest.mark.parametrize("tool", [degman, TOOLS["tissue_network"][1], partial(networks, method="spacex")])
def test_logs_are_refused_with_the_layer_of_counts(adata, tool):
    adata.layers["raw"], adata.X = adata.X, adata.X.log1p()
    with pytest.raises(ValueError, match="layer='raw'"):
        tool(adata)


@pytest.mark.parametrize("name", ["covariates", "regions", "contrast", "degman of subjects"])
def test_numbered_subjects_unused_categories_and_repeated_barcodes(adata, name):
    # As floats of nine digits, such as a date and a number.
    adata.obs["subject"] = 20240131 + (1 + adata.obs["subject"].cat.codes.astype(float)) / 10
    for column in ("condition", "section", "kind", "zone"):
        adata.obs[column] = adata.obs[column].cat.set_categories(["unused", *adata.obs[column].cat.categories])
    if name in SPATIAL:  # DEGman's thinning is seeded by the barcodes.
        adata.obs.index = pd.Index([f"barcode{number % 60}" for number in range(adata.n_obs)])
    assert_same_tests(ANALYSES[name](adata), expected(name))


@every_analysis
def test_missing_labels_empty_cells_a_missed_visit_and_a_tiny_section(adata, name):
    adata = adata[np.r_[0:3, 60:660]].copy()
    adata.obs.loc[adata.obs_names[100:107], "condition"] = np.nan
    adata.X = sparse.diags(1.0 * (np.arange(adata.n_obs) != 200)) @ adata.X
    table = without_communities(ANALYSES[name](adata))
    assert (table["status"] == "ok").all()
    assert np.isfinite(table["pval"]).all()
    info = adata.uns["spatialdenet" if name in SPATIAL else "degman"]
    assert info["cells_left_out"]["missing_label"] == 7
    assert name not in SPATIAL or info["samples"]["subject"].nunique() == 6


@every_analysis
def test_awkward_genes(adata, name):
    rng, treated = np.random.default_rng(0), (adata.obs["condition"] == "treated").to_numpy()
    genes = {
        "never": np.zeros(adata.n_obs),
        "always": 1 + rng.poisson(5, adata.n_obs),
        "spike": rng.poisson(1, adata.n_obs) + 10**6 * (np.arange(adata.n_obs) == 7),
        "switched_on": treated * rng.poisson(5, adata.n_obs),
    }
    table = without_communities(ANALYSES[name](with_genes(adata, **genes)))
    assert (table.loc[["never"], "status"] == "too_few_counts").all()
    assert table.loc[["spike", "always"], "pval"].min() > 1e-3
    switched_on = table[table["contrast"].str.match(r"treated vs control($| at)")].loc[["switched_on"]]
    assert switched_on["log2fc"].between(3, 25).all()
    assert switched_on["pval"].between(0, 0.05, inclusive="right").all()


@pytest.mark.parametrize("name", ["regions", "lognormal", "contrast"])
def test_choosing_genes_changes_no_pvalue(adata, name):
    chosen = adata.var_names[:3].tolist()
    table = ANALYSES[name](adata, mask_var=adata.var_names.isin(chosen))
    assert (table.drop(chosen)["status"] == "not_selected").all()
    assert_same_tests(table.loc[chosen], expected(name).loc[chosen])


@pytest.mark.parametrize("name", ["regions", "lognormal", "degman of subjects"])
def test_nothing_to_test_is_an_error(adata, name):
    with pytest.raises(ValueError, match="No chosen gene could be tested"):
        ANALYSES[name](with_genes(adata, never=np.zeros(adata.n_obs)), mask_var=np.arange(21) == 20)


@pytest.mark.parametrize("name", [name for name in ANALYSES if name != "degman of cells"])
def test_a_slide_for_each_arm_is_refused(adata, name):
    adata.obs["slide"] = by_subject(adata, list("AAABBB"))
    with pytest.raises(ValueError, match=r"(?s)(?=.*slide)(?=.*condition).*\bA\b"):
        ANALYSES[name](adata, covariates=["slide"])


@pytest.mark.parametrize("name", ["covariates", "lognormal", "contrast"])
def test_sections_entered_twice_add_no_evidence(name):
    # Large enough for the cells' noise to be small beside the subjects'.
    once = small_study(n_cells=200)
    again = once.copy()
    again.obs["section"] = again.obs["section"].cat.rename_categories("{} again".format)
    before, after = (
        -np.log(ANALYSES[name](each)["pval"]).mean() for each in (once, ad.concat([once, again], index_unique="-"))
    )
    assert after < 1.15 * before


@pytest.mark.parametrize("name", ["splits", "regions", "degman of subjects"])
def test_a_type_or_region_that_one_arm_lacks_gets_a_status(adata, name):
    rare = ((adata.obs["condition"] == "treated") & (np.arange(adata.n_obs) % 4 == 0)) | (np.arange(adata.n_obs) == 0)
    for column in ("kind", "zone"):
        adata.obs[column] = adata.obs[column].astype(str).mask(rare, "rare")
    table = ANALYSES[name](adata)
    assert (table["status"] == np.where(table["split"] == "rare", "too_few_cells", "ok")).all()
    assert (table["split"] == "rare").any()


def test_regions_that_cannot_be_tested_are_reported(adata, caplog):
    adata.obs["zone"] = adata.obs["condition"]
    assert (run(adata, by_region="zone")["status"] == "ok").all()
    assert "no results by region" in caplog.text


@pytest.mark.parametrize("name", ["splits", "communities", "lognormal"])
def test_rotated_coordinates_in_three_dimensions(adata, name):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    adata.obsm["spatial"] = adata.obsm["spatial"] @ rotation[:2]
    assert_same_tests(ANALYSES[name](adata), expected(name))


@pytest.mark.parametrize("tool", [degman, run, partial(run, family="lognormal", split_by="kind")])
def test_sparse_bins_are_never_made_dense(tool):
    rng, shape = np.random.default_rng(0), (20_000, 4000)
    # Most genes are never seen, so that there is little to fit.
    entries = np.ones(60_000, dtype=np.float32), (rng.integers(shape[0], size=60_000), rng.integers(20, size=60_000))
    bins = ad.AnnData(sparse.csr_matrix(entries, shape=shape), obsm={"spatial": rng.random((shape[0], 2))})
    subject = np.arange(shape[0]) % 4
    bins.obs = bins.obs.assign(
        subject=subject, section=subject, condition=np.where(subject % 2, "treated", "control"), kind="bin"
    )
    tracemalloc.start()
    tool(bins, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * np.prod(shape) / 2


def test_diagonals_change_no_prediction():
    fitted, cohort = analysed("cohort"), small_cohort()
    np.einsum("sgg->sg", cohort.obsm["network"])[:] = 0.99999
    ssd.tl.cross_validate(cohort, **SURVIVAL, n_subnetworks=2, n_folds=2, baselines=["covariates"])
    ssd.tl.predict(cohort, fitted)
    for key in ("cross_validate", "predict"):
        pd.testing.assert_frame_equal(cohort.obsm[key], fitted.obsm[key])


def test_a_marker_that_is_constant_in_all_patients_joins_no_subnetwork():
    cohort = small_cohort()
    cohort.obsm["network"][:, 0] = cohort.obsm["network"][:, :, 0] = 0
    analyse_cohort(cohort)
    assert np.abs(cohort.varm["bsnmani"][0]).max() < 0.05
    assert not cohort.varm["modules"]["hub"].iloc[0] or cohort.varm["modules"]["connectivity"].iloc[0] < 0.01
    assert np.isfinite(cohort.obsm["cross_validate"]).all(axis=None)
