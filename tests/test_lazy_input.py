import anndata as ad
import dask.array as da
import pytest
from scipy import sparse

import scspatialde as ssd


@pytest.fixture
def adata():
    return ssd.datasets.tissue_study(n_subjects=2, n_cells=50, n_genes=10)


@pytest.mark.filterwarnings("ignore")  # anndata's notices of its experimental reader.
def test_a_lazily_read_object_is_refused(adata, tmp_path):
    adata.write_zarr(tmp_path / "study.zarr")
    with pytest.raises(TypeError, match=r"read lazily.*to_memory"):
        ssd.pp.tissue_network(ad.experimental.read_lazy(tmp_path / "study.zarr"), library_key="section")


def test_a_graph_in_dask_is_refused(adata):
    adata.obsp["spatial_connectivities"] = da.from_array(sparse.eye(adata.n_obs, format="csr"))
    with pytest.raises(TypeError, match=r"graph.*to_memory"):
        ssd.pp.tissue_network(adata, library_key="section")
