"""Arguments and settings that several functions share."""

from __future__ import annotations

import difflib
import logging
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, get_args

import pandas as pd
from anndata import AnnData

from .._core.cluster import Workers

if TYPE_CHECKING:
    from spatialdata import SpatialData

Variant = Literal["default", "published"]
FORMAT_VERSION = 3


def _imported(module: str, name: str) -> Any:
    """Return a name of a module that is slow to import, or None if nobody has imported it, and so nobody uses it."""
    return getattr(sys.modules.get(module), name, None)


class _ScanpyAwareLogger(logging.LoggerAdapter):
    """Hands messages to scanpy if its verbosity or log file has been set, and our logger's level has not."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        settings = _imported("scanpy", "settings")
        customised = settings is not None and (settings.verbosity.name != "warning" or settings.logpath is not None)
        if customised and self.logger.level == logging.NOTSET:
            write = getattr(_imported("scanpy", "logging"), logging.getLevelName(level).lower())
            write(str(msg) % args if args else msg)
        else:
            super().log(level, msg, *args, stacklevel=2, **kwargs)


logger = _ScanpyAwareLogger(logging.getLogger("scspatialde"))


def suggest(name: object, known: Iterable[object]) -> str:
    """Say which names there are, or, among many, which are nearest."""
    names = [str(each) for each in known]
    if len(names) <= 12:
        return f"Choose from {names}." if names else "There are none."
    folded = {each.casefold(): each for each in names}
    nearest = [folded[each] for each in difflib.get_close_matches(str(name).casefold(), folded, n=5, cutoff=0.5)]
    return f"The nearest are {nearest}." if nearest else f"The first are {names[:8]}."


def check_adata(adata: object) -> None:
    """Refuse anything but an AnnData with cells and genes."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not {type(adata).__name__}. Pass the table or modality with the counts.")
    if not (isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame)):
        raise TypeError("The object was read lazily, and is not in memory. Load it with `adata.to_memory()`.")
    if 0 in adata.shape:
        raise ValueError(
            f"The object has {adata.n_obs} cells and {adata.n_vars} genes. Check the filters that made it."
        )


def read_adata(data: AnnData | SpatialData, table_key: str | None, *, spatial_key: str | None = None) -> AnnData:
    """Return the AnnData to work on in place: ``data``, or its named or only table.

    A tool that needs coordinates passes ``spatial_key``, so that a table without them is refused with the remedy.
    """
    if not isinstance(data, _imported("spatialdata", "SpatialData") or ()):
        check_adata(data)
        if table_key is not None:
            raise ValueError(f"`table_key={table_key!r}` is for a SpatialData object, not an AnnData. Leave it out.")
        return data

    names = list(data.tables)
    if not names:
        raise ValueError("The SpatialData object has no table. Count the cells' molecules with `sdata.aggregate`.")
    if table_key is None and len(names) > 1:
        raise ValueError(f"The SpatialData object has several tables; pass `table_key`. {suggest('', names)}")
    name = names[0] if table_key is None else table_key
    if name not in names:
        raise KeyError(f"`table_key={name!r}` is not in `sdata.tables`. {suggest(name, names)}")
    check_adata(table := data.tables[name])
    if spatial_key is not None and spatial_key not in table.obsm and (link := table.uns.get("spatialdata_attrs")):
        raise ValueError(
            f"The table {name!r} has no coordinates in `obsm[{spatial_key!r}]`; `obsm` has {list(table.obsm)}. Pass "
            "`spatial_key`, or store the centroids of the elements that it annotates:\n\n"
            "import pandas as pd, spatialdata as sd\n"
            f"table, centroids = sdata.tables[{name!r}], {{}}\n"
            f"for region in table.obs[{link['region_key']!r}].unique():\n"
            "    system, *_ = sd.transformations.get_transformation(sdata[region], get_all=True)\n"
            "    centroids[region] = sd.get_centroids(sdata[region], system).compute()\n"
            f"cells = pd.MultiIndex.from_frame(table.obs[{[link['region_key'], link['instance_key']]}])\n"
            f"table.obsm[{spatial_key!r}] = pd.concat(centroids).loc[cells].to_numpy()"
        )
    return table


def check_writable(adata: AnnData) -> None:
    """Refuse an object that anndata would not let the results be written to."""
    if adata.isbacked and adata.is_view:
        raise ValueError(
            "The object is a subset of a file on disk, and anndata cannot add results to that. Pass the whole object "
            "with `mask_obs` or `mask_var`, or load the subset with `.to_memory()`."
        )


def check_variant(variant: str) -> None:
    """Refuse an unknown variant."""
    if variant not in get_args(Variant):
        raise ValueError(f"Unknown `variant` {variant!r}. {suggest(variant, get_args(Variant))}")


def check_key(key: str, argument: str) -> None:
    """Refuse a key that h5ad, zarr or SpatialData cannot store."""
    if not (isinstance(key, str) and re.fullmatch(r"(?!__)\w[\w.-]*", key)):
        raise ValueError(
            f"`{argument}={key!r}` could not be saved. Use letters, digits, '_', '.' and '-', and start with a letter."
        )


def check_count(value: object, argument: str) -> None:
    """Refuse anything but a positive whole number."""
    if not (isinstance(value, Integral) and int(value) >= 1):
        raise ValueError(f"`{argument}` must be a whole number of at least 1, not {value!r}.")


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the number of threads: all available cores for -1, and for None unless scanpy's setting says otherwise."""
    from joblib import cpu_count

    # scanpy's default is 1, which cannot be told from a choice.
    if n_jobs is None and (settings := _imported("scanpy", "settings")) is not None and settings.n_jobs != 1:
        return int(settings.n_jobs if settings.n_jobs > 0 else max(cpu_count() + min(settings.n_jobs + 1, 0), 1))
    if n_jobs is None or n_jobs == -1:
        return int(cpu_count())
    check_count(n_jobs, "n_jobs")
    return int(n_jobs)


def resolve_workers(n_jobs: int | None) -> Workers:
    """Return the threads and, unless ``n_jobs`` is given, the dask client that is dask's default scheduler."""
    threads = resolve_n_jobs(n_jobs)
    if n_jobs is not None or (client := _default_client()) is None:
        return Workers(threads)
    # The function travels by name, so a worker without the package can still answer.
    found = client.run(version, "scspatialde", on_error="return")
    if n_unfit := sum(each != version("scspatialde") for each in found.values()):
        logger.warning("Not using the dask cluster: %d of its workers lack this version of scspatialde.", n_unfit)
        return Workers(threads)
    logger.log(logging.INFO if found else logging.WARNING, "Using the dask cluster, with %d workers now.", len(found))
    return Workers(threads, client)


def _default_client() -> Any:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None  # A task that waits for other tasks could block the cluster.
    if sys.modules["dask"].config.get("scheduler", None) in ("dask.distributed", "distributed"):
        with suppress(ValueError):
            return None if (client := distributed.default_client()).asynchronous else client
    return None
