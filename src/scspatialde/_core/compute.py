"""How kernels are compiled and spread over threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import cast

import numba
from numba.extending import register_jitable
from tqdm import tqdm

from .compiler import OPTIONS, compile_lazily


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that releases the GIL."""
    return cast("Function", compile_lazily(function))


def subkernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function only into the kernels that call it, which saves the time of compiling a way in from Python."""
    return register_jitable(**OPTIONS)(function)


def in_place[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a subkernel that makes and returns no arrays. It counts no references, so it compiles faster."""
    return register_jitable(_nrt=False, **OPTIONS)(function)


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """Paste a function into the kernel that calls it. Each level of calls compiles all that is below it once more."""
    return cast("Function", numba.njit(inline="always", **OPTIONS)(function))


def blocks(n_items: int, size: int) -> list[slice]:
    """Consecutive slices of at most ``size`` items."""
    return [slice(start, min(start + size, n_items)) for start in range(0, n_items, size)]


def progress(total: int, label: str, unit: str, steps: Iterator[object] | None = None, *, scale: bool = False) -> tqdm:
    """Return a bar that shows only once the work has taken a while."""
    return tqdm(steps, total=total, desc=label, unit=unit, unit_scale=scale, delay=3, leave=False, disable=total < 2)


@contextmanager
def ticking(total: int, label: str, unit: str) -> Iterator[Callable[[], None]]:
    """Give long tasks a function to call at each step. It moves a bar, and ends the task after an interrupt."""
    running = True

    def tick() -> None:
        if not running:
            raise CancelledError
        bar.update()

    try:
        with progress(total, label, unit) as bar:
            yield tick
    finally:
        running = False


def map_tasks[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: int, label: str, unit: str
) -> list[Result]:
    """Run ``work`` on each task, with a progress bar."""
    return list(progress(len(tasks), label, unit, in_threads(work, tasks, n_jobs)))


def in_threads[Task, Result](
    work: Callable[[Task], Result], tasks: Iterable[Task], n_jobs: int, *, lazily: bool = False
) -> Iterator[Result]:
    """Yield the results in order. ``lazily`` takes a task only when a thread is free, for tasks that are large."""
    pool, pending = ThreadPoolExecutor(n_jobs), deque[Future[Result]]()
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if lazily and len(pending) == n_jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # An interrupt should not wait for the tasks.
        pool.shutdown(wait=False, cancel_futures=True)
