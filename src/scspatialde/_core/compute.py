"""How kernels are compiled and spread over threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

import numba
from tqdm import tqdm

Function = TypeVar("Function", bound=Callable[..., object])
Result = TypeVar("Result")


def kernel(function: Function) -> Function:
    """Compile a function that releases the GIL, with only the fast-math flags that keep NaN and infinity."""
    flags = {"contract", "reassoc", "nsz", "arcp"}
    return cast("Function", numba.njit(cache=True, nogil=True, fastmath=flags, error_model="numpy")(function))


def blocks(n_items: int, size: int) -> list[slice]:
    """Consecutive slices of at most ``size`` items."""
    return [slice(start, min(start + size, n_items)) for start in range(0, n_items, size)]


def progress(total: int, label: str, unit: str) -> tqdm:
    """Return a bar that shows only once the work has taken a while."""
    return tqdm(total=total, desc=label, unit=unit, delay=3, leave=False, disable=total < 2)


def map_genes(work: Callable[[slice], Result], parts: Sequence[slice], n_jobs: int, label: str) -> list[Result]:
    """Run ``work`` on each block of genes, with a progress bar."""
    pool = ThreadPoolExecutor(n_jobs)
    results = []
    try:
        with progress(parts[-1].stop, label, "gene") as bar:
            for part, result in zip(parts, pool.map(work, parts), strict=True):
                results.append(result)
                bar.update(part.stop - part.start)
    finally:
        # An interrupt should not wait for the blocks that have not started.
        pool.shutdown(cancel_futures=True)
    return results
