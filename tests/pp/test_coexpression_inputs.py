"""What must not change the networks, what is left out, and what is refused."""

import tracemalloc
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import fingerprint
from scipy import sparse

import scspatialde as ssd

BUILDERS = {
    "smoothie": {},
    "grid": {"grid": True},
    "wgcna": {"method": "wgcna", "correlation": "bicor", "output": "tom", "network_type": "signed"},
    "hdwgcna": {"method": "hdwgcna", "metacell_size": 10},
    "hdwgcna in PCA": {"method": "hdwgcna", "metacell_size": 10, "variant": "published"},
    "spacex": {"method": "spacex", "cluster_key": "cell_type", "cluster_networks": True},
}
every_builder = pytest.mark.parametrize("options", BUILDERS.values(), ids=BUILDERS)
SPATIAL = ["smoothie", "hdwgcna", "spacex"]


def build(adata, **options):
    return ssd.pp.coexpression(adata, **{"subject_key": "patient", "library_key": "section", "n_jobs": 1} | options)


def networks(adata, **options):
    return ssd.get.networks(build(adata, **options))


@pytest.fixture
def adata():
    return ssd.datasets.patient_cohort(n_patients=3, n_cells=150, n_genes=10)


@every_builder
def test_order_of_cells_and_threads_change_nothing(adata, options):
    adata.obsm["spatial"] = adata.obsm["spatial"].round(-1)  # Ties, and cells at one position.
    before, expected = fingerprint(adata), networks(adata, **options)
    assert fingerprint(adata) == before
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs)]
    np.testing.assert_array_equal(networks(shuffled, n_jobs=2, **options), expected)
    np.testing.assert_allclose(networks(adata[:, ::-1], **options)[:, ::-1, ::-1], expected, atol=1e-6)


@every_builder
def test_constant_genes_have_no_edges(adata, options):
    adata.X = adata.X.toarray()
    adata.X[:300, :2] = [0, 3]
    cohort = build(adata, normalize="total", **options)
    for key in set(cohort.obsm) - {"network_genes"}:
        found = ssd.get.networks(cohort, key)
        np.testing.assert_array_equal(found[0, :2], np.eye(10)[:2])
    assert cohort.obsm["network"].dtype == np.float64
    assert cohort.obsm["network"][1:, 0, 1].any()


@every_builder
def test_saved_settings_rebuild_a_patient_alone(adata, options, tmp_path):
    build(adata, normalize="total", **options).write_h5ad(tmp_path / "cohort.h5ad")
    cohort = ad.read_h5ad(tmp_path / "cohort.h5ad")
    again = ssd.pp.coexpression(adata[adata.obs["patient"] == "patient2"], **cohort.uns["coexpression"]["params"])
    np.testing.assert_array_equal(again.obsm["network"], cohort["patient2"].obsm["network"])


@pytest.mark.parametrize("method", SPATIAL)
def test_sections_are_never_joined_and_units_do_not_matter(adata, method):
    expected = networks(adata, method=method)
    assert np.abs(networks(adata, method=method, library_key="patient") - expected).max() > 0.01
    adata.obsm["spatial"] = pd.DataFrame(adata.obsm["spatial"], adata.obs_names, ["x", "y"]) * 1000
    adata.obsm["spatial"]["x"] += 1e6 * adata.obs["section"].cat.codes.astype(float)
    adata.obs["section"] = adata.obs["section"].str[-1]  # The same names in every patient.
    np.testing.assert_allclose(networks(adata, method=method), expected, atol=1e-5)


@pytest.mark.parametrize("method", SPATIAL)
def test_three_dimensions_and_a_tiny_section(adata, method):
    expected = networks(adata, method=method)
    adata.obsm["spatial"] = np.column_stack([adata.obsm["spatial"], np.arange(adata.n_obs) % 3])
    adata.obs["section"] = ["tiny"] * 3 + adata.obs["section"].tolist()[3:]
    edges = ~np.eye(10, dtype=bool)
    assert np.corrcoef(networks(adata, method=method)[:, edges].ravel(), expected[:, edges].ravel())[0, 1] > 0.8


@pytest.mark.parametrize("method", ["smoothie", "spacex"])
def test_units_do_not_matter_on_a_lattice(method):
    spots = ssd.datasets.patient_cohort(n_patients=1, n_sections=1, n_cells=400, n_genes=10)
    row, column = np.divmod(np.arange(400), 20)
    spots.obsm["spatial"] = np.column_stack([column + row % 2 / 2, row * np.sqrt(3) / 2])
    spots.obsm["pixels"] = 137.3 * spots.obsm["spatial"] + 0.1
    expected = networks(spots, method=method)
    np.testing.assert_allclose(networks(spots, method=method, spatial_key="pixels"), expected, atol=1e-4)


def with_stored_zeros(counts):
    matrix = sparse.csr_matrix(counts + 1)
    matrix.data -= 1
    return matrix


@pytest.mark.parametrize("convert", [np.uint8, np.float16, np.asfortranarray, sparse.csc_array, with_stored_zeros])
def test_storage_changes_nothing(adata, convert):
    expected = networks(adata)
    adata.layers["counts"], adata.X = convert(adata.X.toarray()), None
    np.testing.assert_array_equal(networks(adata, layer="counts"), expected)


def test_masks_choose_cells_and_genes_but_totals_use_all_genes(adata):
    immune, genes = adata.obs["cell_type"] == "immune", np.arange(10) % 2 == 0
    masked = build(adata, mask_obs=immune, mask_var=genes, normalize="total")
    whole = build(adata[immune], normalize="total")[:, genes]
    np.testing.assert_allclose(ssd.get.networks(masked), ssd.get.networks(whole), atol=1e-12)
    np.testing.assert_allclose(masked.X, whole.X)


@pytest.mark.parametrize(
    ("change", "n_genes", "expected"),
    [
        (lambda x: x, 100, lambda x: np.log1p(x / x.sum(axis=1, keepdims=True) * np.median(x.sum(axis=1)))),
        (lambda x: x, 99, np.log1p),
        (lambda x: x / 3, 100, np.log1p),
        (lambda x: x > 2, 100, np.float64),
        (lambda x: x - 2.5, 100, np.float64),
    ],
    ids=["counts", "small panel", "intensities", "phenotypes", "scaled"],
)
def test_default_normalisation_suits_the_values(change, n_genes, expected):
    adata = ssd.datasets.patient_cohort(n_patients=1, n_cells=50, n_genes=n_genes)
    adata.X = change(adata.X.toarray().astype(float))
    np.testing.assert_allclose(build(adata).X[0], expected(adata.X).mean(axis=0))


def test_values_that_scanpy_logged_are_not_logged_again(adata):
    expected = networks(adata)
    adata.X, adata.uns["log1p"] = adata.X.log1p(), {"base": None}
    np.testing.assert_allclose(networks(adata), expected, atol=1e-6)


def test_left_out_subjects_and_cells_are_reported(caplog):
    adata = ssd.datasets.patient_cohort(n_patients=4, n_sections=1, n_cells=100, n_genes=10)
    adata.X = adata.X.toarray()
    adata.X[300:302] = 0
    adata.obs.iloc[302:305, 0] = np.nan
    adata.obsm["spatial"][100:200] *= 1000
    cohort = build(adata, mask_obs=np.arange(400) >= 100, normalize="total", bandwidth=25)
    assert cohort.obs["n_cells"].to_dict() == {"patient3": 100, "patient4": 95}
    np.testing.assert_allclose(
        cohort.obsm["network"], networks(adata[200:], normalize="total", bandwidth=25), atol=0.02
    )
    record = cohort.uns["coexpression"]
    assert record["cells_left_out"] == {"masked": 100, "missing_label": 3, "no_counts": 2}
    expected = ["fewer than 50 cells", "fewer than 10 points with enough neighbours", "kept", "kept"]
    assert record["subjects"]["status"].tolist() == expected
    assert "patient1" in caplog.text
    assert "patient2" in caplog.text


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_constant_columns_carry_over_and_survive_saving(adata, kind, tmp_path, caplog):
    adata.obs["patient"] = code = adata.obs["patient"].cat.codes.to_numpy()
    adata.obs["ER/PR"] = np.array(["None", None, "+/-"], dtype=object)[code]
    adata.obs["smoker"] = np.array([True, None, False], dtype=object)[code]
    adata.obs["dose"] = pd.array([0.5, None, 2], dtype="Float64")[code]
    adata.obs["site"] = pd.array(["a", "b", None], dtype="string")[code]
    adata.obs["seen"] = pd.to_datetime(["2020-01-01", None, "2021-01-01"])[code]
    adata.obs["band"] = pd.cut(code, 2)
    adata.obs["varies_in_one"] = np.arange(adata.n_obs) == adata.n_obs - 1
    adata.obs["lists"] = [[]] * adata.n_obs
    cohort = build(adata, **BUILDERS["spacex"])
    assert not caplog.text
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*zarr")  # anndata announces its next default format.
        getattr(cohort.copy(), f"write_{kind}")(tmp_path / "cohort")
    saved = getattr(ad, f"read_{kind}")(tmp_path / "cohort")
    assert saved.obs_names.tolist() == ["0", "1", "2"]
    assert saved.obs.columns[-8:-2].tolist() == ["ER_PR", "smoker", "dose", "site", "seen", "band"]
    assert saved.obs["ER_PR"].isna().tolist() == [False, True, False]
    pd.testing.assert_frame_equal(saved.obs, cohort.obs)
    pd.testing.assert_frame_equal(saved.uns["coexpression"]["clusters"], cohort.uns["coexpression"]["clusters"])
    np.testing.assert_array_equal(saved.obsm["network_cluster2"], cohort.obsm["network_cluster2"])


@pytest.mark.parametrize("options", [{}, {"method": "wgcna", "correlation": "bicor"}, {"method": "hdwgcna"}], ids=str)
def test_sparse_input_stays_sparse(adata, options):
    build(adata, **options)  # Imports and compilation would count.
    rng, shape = np.random.default_rng(0), (20_000, 800)
    entries = np.full(shape[0], 2.0), (np.arange(shape[0]), rng.integers(shape[1], size=shape[0]))
    bins = ad.AnnData(sparse.csr_matrix(entries, shape), obsm={"spatial": rng.uniform(size=(shape[0], 2))})
    bins.obs[["patient", "section"]] = "only"
    tracemalloc.start()
    build(bins, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(shape) / 2


def test_seed_changes_the_metacells(adata):
    assert np.abs(networks(adata, method="hdwgcna") - networks(adata, method="hdwgcna", rng=1)).max() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pearson"}, "Unknown `method`.*smoothie"),
        ({"method": "wgcna", "bandwidth": 30}, "`bandwidth` does not apply.*'smoothie' or 'spacex'"),
        ({"power": 6}, "`power` does not apply to `method"),
        ({"method": "wgcna", "power": 6}, "`power` does not apply to `output"),
        ({"method": "wgcna", "output": "TOM"}, "Unknown `output`"),
        ({"normalize": "log", "target_sum": 100}, "`target_sum` does not apply"),
        ({"normalize": "log", "size_factor_key": "age"}, "`size_factor_key` does not apply"),
        ({"method": "spacex", "cluster_networks": True}, "needs clusters"),
        ({"method": "hdwgcna", "max_shared": 25}, "more than `max_shared`"),
        ({"method": "hdwgcna", "metacell_size": 100}, "No subject has 10 metacells"),
        ({"method": "spacex", "cluster_key": "barcode"}, "No subject has 10 cells in clusters"),
        ({"bandwidth": np.nan}, "positive number"),
        ({"bandwidth": 4e4}, "units of the coordinates"),
        ({"bandwidth": 0.1}, "Raise `bandwidth`"),
        ({"bandwidth": 0.1, "variant": "published"}, "Raise `bandwidth`"),
        ({"grid": "yes"}, "True or False"),
        ({"grid": True, "spatial_key": "xyz"}, "two coordinates"),
        ({"min_neighbors": 2.5}, "whole number"),
        ({"min_cells": 301}, "the most is 300"),
        ({"subject_key": "donor"}, "not a column"),
        ({"library_key": "barcode"}, "no cell spacing"),
        ({"spatial_key": "xy"}, "No coordinates"),
        ({"mask_var": np.arange(10) == 0}, "at least 2 genes"),
        ({"layer": "scaled", "normalize": "log"}, "negative"),
        ({"layer": "holes"}, "NaN"),
        ({"layer": "zeros"}, "only zeros"),
        ({"layer": "scaled", "method": "spacex"}, "needs raw counts.*smoothie"),
        ({"layer": "detected", "method": "spacex"}, "all 0 or 1"),
    ],
    ids=str,
)
def test_refusals(adata, options, message):
    counts = adata.X.toarray()
    holes = np.where(counts > 5, np.nan, counts)
    adata.layers.update(scaled=counts - 2.5, holes=holes, zeros=0 * counts, detected=counts > 0)
    adata.obs["barcode"], adata.obsm["xyz"] = adata.obs_names, counts[:, :3]
    with pytest.raises((ValueError, KeyError), match=message):
        build(adata, **options)


def test_too_many_genes_are_refused(adata):
    wide = ad.AnnData(sparse.eye(adata.n_obs, 20_000, format="csr"), obs=adata.obs, obsm=dict(adata.obsm))
    with pytest.raises(ValueError, match=r"need 8\.9 GB"):
        build(wide)
