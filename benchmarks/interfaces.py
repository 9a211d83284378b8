"""One study through each way of holding its matrix, and on a cluster of this machine."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import anndata as ad
from inputs import Study
from measure import MB, Table, best, text
from options import Options
from peers import installed
from tools import TOOLS

STUDY = Study(16, 160_000, 200, 0.15)
CLUSTER = "LocalCluster, 2 workers"
FORMS = ("CSR", "CSC", "Dense", "Backed h5ad", "Lazy zarr", "Dask array", CLUSTER)


@contextmanager
def held(adata: ad.AnnData, form: str, folder: Path) -> Iterator[ad.AnnData]:
    """Give the study in one of `FORMS`."""
    if form == "Backed h5ad":
        adata.write_h5ad(folder / "study.h5ad")
        yield (backed := ad.read_h5ad(folder / "study.h5ad", backed="r"))
        backed.file.close()
    elif form == "Lazy zarr":
        with warnings.catch_warnings(action="ignore"):  # The reader is experimental, and says so.
            adata.write_zarr(folder / "study.zarr")
            lazy = ad.experimental.read_lazy(folder / "study.zarr")
        yield lazy
    elif form == CLUSTER:
        from distributed import Client, LocalCluster

        settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": "ERROR"}
        with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster):
            yield adata
    else:
        import dask.array

        in_blocks = partial(dask.array.from_array, chunks=(10_000, -1))
        convert = {"CSR": lambda x: x, "CSC": lambda x: x.tocsc(), "Dense": lambda x: x.toarray()}.get(form, in_blocks)
        yield ad.AnnData(convert(adata.X), obs=adata.obs, var=adata.var, obsm=dict(adata.obsm))


def run(options: Options) -> None:
    """Print the table. An untimed call compiles each tool, or loads it on the workers."""
    study = options.sized(STUDY)
    table = Table("interfaces", str(study), *TOOLS)
    for form in FORMS:
        if not options.wants(f"interfaces, {form}") or (form == CLUSTER and not installed("distributed")):
            continue
        with (
            tempfile.TemporaryDirectory(dir=options.folder) as folder,
            held(study.in_memory(options.seed), form, Path(folder)) as adata,
        ):
            for tool in TOOLS.values():
                tool(adata)
            costs = [best(partial(tool, adata)) for tool in TOOLS.values()]
        table.add(form, *(f"{text(cost.wall)} s, {cost.added / MB:.0f} MB" for cost in costs))
