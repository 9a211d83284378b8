"""A matrix on disk or in dask gives the results of the one in memory, and is read once."""

import inspect
import tempfile
import warnings

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import scspatialde as ssd
from scspatialde._core import scratch
from scspatialde._data import chunks

KEYS = {"reference": "control", "subject_key": "subject"}
SECTIONS = {"library_key": "section"}


def spatialdenet(adata, **options):
    ssd.tl.spatialdenet(adata, "condition", **KEYS, **SECTIONS, **options)
    return ssd.get.de_results(adata)


def degman(adata, **options):
    ssd.tl.degman(adata, "condition", **KEYS | options)
    return ssd.get.de_results(adata, "degman")


def networks(adata, **options):
    cohort = ssd.pp.coexpression(adata, subject_key="subject", **SECTIONS, **options)
    return pd.DataFrame(np.hstack([ssd.get.networks(cohort).reshape(cohort.n_obs, -1), cohort.X]))


JOBS = {
    "spatialdenet": lambda adata: spatialdenet(adata, split_by="kind", mask_obs="chosen"),
    "intensities": lambda adata: spatialdenet(adata, family="lognormal"),
    "degman": lambda adata: degman(adata, split_by="kind"),
    "degman on cells": lambda adata: degman(adata, subject_key=None, mask_obs="chosen"),
    "networks": lambda adata: networks(adata, mask_obs="chosen", mask_var=np.arange(adata.n_vars) % 3 > 0),
}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ENTRIES", 4000)
    monkeypatch.setattr(scratch, "SPOOL_BYTES", 10_000)
    monkeypatch.setattr(scratch, "MIN_JOINED_ENTRIES", 4000)


@pytest.fixture(scope="module")
def study():
    adata, rng = ssd.datasets.tissue_study(n_subjects=2, n_cells=300, n_genes=40), np.random.default_rng(0)
    adata = adata[rng.permutation(adata.n_obs)].copy()
    adata.obs["kind"] = pd.Categorical(rng.choice(["a", "b", None], adata.n_obs, p=[0.6, 0.35, 0.05]))
    adata.obs["chosen"] = rng.random(adata.n_obs) < 0.9
    return adata


@pytest.fixture(scope="module")
def expected(study):
    return {name: job(study.copy()) for name, job in JOBS.items()}


def with_x(adata, matrix):
    adata = adata.copy()
    adata.X = None
    adata.X = matrix
    return adata


def backed(adata, folder):
    adata.write_h5ad(folder / "study.h5ad", compression="gzip")
    return ad.read_h5ad(folder / "study.h5ad", backed="r")


def lazy(adata, folder, **options):
    with warnings.catch_warnings(action="ignore"):  # anndata's notices of its experimental reader, and of zarr's.
        adata.write_zarr(folder / "study.zarr")
        return ad.experimental.read_lazy(folder / "study.zarr", **options)


def zarr_dataset(adata, folder):
    lazy(adata, folder)
    return with_x(adata, ad.io.sparse_dataset(zarr.open(folder / "study.zarr", mode="r")["X"]))


FORMS = {
    "backed rows": backed,
    "backed columns": lambda adata, folder: backed(with_x(adata, adata.X.tocsc()), folder),
    "backed dense": lambda adata, folder: backed(with_x(adata, adata.X.toarray()), folder),
    "lazy": lazy,
    "lazy columns without names": lambda adata, folder: lazy(
        with_x(adata, adata.X.tocsc()), folder, load_annotation_index=False
    ),
    "zarr dataset": zarr_dataset,
    "zarr array": lambda adata, _: with_x(adata, zarr.array(adata.X.toarray(), chunks=(700, 7))),
    "big-endian": lambda adata, folder: backed(with_x(adata, adata.X.toarray().astype(">f4")), folder),
    "dask dense": lambda adata, _: with_x(adata, da.from_array(adata.X.toarray().astype(np.uint8), chunks=(130, 17))),
    "dask sparse": lambda adata, _: with_x(adata, da.from_array(sparse.csr_matrix(adata.X), chunks=(50, -1))),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("form", FORMS)
def test_results_are_those_from_memory(study, expected, form, job, tmp_path):
    assert study.X.max() < 256
    pd.testing.assert_frame_equal(JOBS[job](FORMS[form](study.copy(), tmp_path)), expected[job], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("job", JOBS)
def test_each_dask_block_is_computed_once(study, expected, job, by_columns, monkeypatch):
    computed = []

    def note(block, block_id):
        computed.append(block_id)
        return block

    if by_columns:
        monkeypatch.setattr(chunks, "MAX_ROW_ELEMENTS", 1)
    matrix = da.from_array(study.X.toarray(), chunks=(100, 15)).map_blocks(note, meta=np.empty((0, 0), np.float32))
    pd.testing.assert_frame_equal(JOBS[job](with_x(study, matrix)), expected[job], rtol=1e-6, atol=1e-9)
    assert sorted(computed) == list(np.ndindex(12, 3))


@pytest.mark.parametrize("job", JOBS)
def test_each_stored_value_is_read_once(study, job, tmp_path, monkeypatch):
    adata, sizes, read = backed(study.copy(), tmp_path), [], h5py.Dataset.__getitem__

    def counted(dataset, *args, **kwargs):
        values = read(dataset, *args, **kwargs)
        if dataset.name == "/X/data":
            sizes.append(values.size)
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    JOBS[job](adata)
    assert sum(sizes) == study.X.nnz
    assert max(sizes) < study.X.nnz / 3


def test_layers_graphs_and_covariates_are_read_lazily(study, tmp_path):
    adata = study.copy()
    adata.layers["counts"], adata.X = adata.X.copy(), adata.X.log1p()
    adata.obsm["shares"] = pd.DataFrame({"share": np.random.default_rng(0).random(adata.n_obs)}, adata.obs_names)
    same_section = np.equal.outer(*[adata.obs["section"].cat.codes.to_numpy()] * 2)
    distance = np.linalg.norm(adata.obsm["spatial"][:, None] - adata.obsm["spatial"], axis=2)
    adata.obsp["spatial_connectivities"] = sparse.csr_matrix(same_section & (distance < np.quantile(distance, 0.05)))
    on_disk = lazy(adata, tmp_path)
    with pytest.raises(ValueError, match=r"looks normalised.*layer='counts'"):
        spatialdenet(on_disk)
    options = {"layer": "counts", "covariates": "shares"}
    pd.testing.assert_frame_equal(spatialdenet(on_disk, **options), spatialdenet(adata, **options))
    assert isinstance(on_disk.layers["counts"], da.Array)


@pytest.mark.parametrize("reopen", [backed, lazy])
def test_saved_results_are_used_from_disk(study, reopen, tmp_path):
    adata = study.copy()
    table, on_disk = spatialdenet(adata), reopen(adata, tmp_path)
    pd.testing.assert_frame_equal(ssd.get.de_results(on_disk), table)
    pd.testing.assert_frame_equal(spatialdenet(on_disk), table)
    expression = ssd.get._lookup.accepts_lazy(ssd.get._lookup.cell_expression)
    drawn = [expression(each, ["gene7", "gene3", "gene7"], "spatialdenet") for each in (adata, on_disk)]
    np.testing.assert_array_equal(drawn[0][0].toarray(), drawn[1][0].toarray())
    assert drawn[0][1:] == drawn[1][1:]


def test_a_backed_object_is_saved_with_its_results(study, tmp_path):
    table = spatialdenet(adata := backed(study.copy(), tmp_path))
    adata.write_h5ad(tmp_path / "results.h5ad")
    pd.testing.assert_frame_equal(ssd.get.de_results(ad.read_h5ad(tmp_path / "results.h5ad")), table)


def test_a_subset_of_a_lazy_object(study, tmp_path):
    chosen = study.obs["chosen"].to_numpy()
    with pytest.warns(ad.ImplicitModificationWarning):  # As for any view.
        table = degman(lazy(study.copy(), tmp_path)[chosen])
    pd.testing.assert_frame_equal(table, degman(study[chosen].copy()))


@pytest.mark.parametrize("job", [spatialdenet, degman, lambda adata: ssd.pp.tissue_network(adata, **SECTIONS)])
def test_a_subset_of_a_backed_file_is_refused(study, job, tmp_path):
    with pytest.raises(ValueError, match=r"subset of a file.*mask_obs"):
        job(backed(study.copy(), tmp_path)[:1000])


@pytest.mark.parametrize(("value", "fault"), [(np.nan, "NaN"), (-1, "negative"), (0.5, "fractions")])
def test_a_fault_in_the_last_chunk_is_refused(study, value, fault, tmp_path):
    adata = study.copy()
    adata.X.data[-1] = value
    with pytest.raises(ValueError, match=fault):
        spatialdenet(adata := backed(adata, tmp_path))
    assert not adata.uns


def test_a_missing_temporary_folder_is_named(study, tmp_path, monkeypatch):
    adata = backed(study.copy(), tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(OSError, match=r"working copy.*absent.*tempfile.tempdir"):
        degman(adata)


def test_further_results_are_read_after_the_user_has_loaded_some_tables(study, tmp_path):
    spatialdenet(adata := study.copy())
    ssd.tl.audit(adata, n_relabellings=2, log2fc=[2])
    on_disk = lazy(adata, tmp_path)
    on_disk.obs, on_disk.var = on_disk.obs.to_memory(), on_disk.var.to_memory()
    pd.testing.assert_frame_equal(ssd.get.audit(adata=on_disk), ssd.get.audit(adata), check_categorical=False)


def test_every_function_of_cells_accepts_a_lazy_object():
    functions = [getattr(part, name) for part in (ssd.pp, ssd.tl, ssd.get, ssd.pl) for name in part.__all__]
    of_cells = [each for each in functions if "adata" in inspect.signature(each).parameters]
    assert len(of_cells) > 20
    assert all(hasattr(each, "__wrapped__") for each in of_cells)


def test_a_lazy_object_stays_lazy_so_that_its_store_is_not_overwritten(study, tmp_path):
    adata = study.copy()
    adata.raw = adata
    table = spatialdenet(adata := lazy(adata, tmp_path))
    with pytest.raises(NotImplementedError):
        adata.write_zarr(tmp_path / "study.zarr")
    assert adata.X.compute().sum() == study.X.sum()

    results = ad.AnnData(obs=adata.obs, var=adata.var, varm=adata.varm, uns=adata.uns).to_memory()
    results.write_h5ad(tmp_path / "results.h5ad")
    results = ad.read_h5ad(tmp_path / "results.h5ad")
    pd.testing.assert_frame_equal(ssd.get.de_results(results), table)
    assert results.obs["tissue_network"].nunique() == len(results.uns["tissue_network"]["nodes"])


def test_a_closed_file_is_opened_again(study, expected, tmp_path):
    (adata := backed(study.copy(), tmp_path)).file.close()
    pd.testing.assert_frame_equal(JOBS["degman"](adata), expected["degman"])


def test_the_working_copy_of_a_wide_dense_matrix_is_small(monkeypatch):
    monkeypatch.setattr(scratch, "MIN_JOINED_ENTRIES", 10**6)
    values = np.random.default_rng(0).poisson(0.05, (1000, 2000))
    copy = scratch.Scratch(values.shape, chunks.chunks(zarr.array(values, chunks=(20, 2000))), np.arange(1000) % 20, 1)
    assert copy._file.tell() < 6 * np.count_nonzero(values)
