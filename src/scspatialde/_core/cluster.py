"""Spread tasks over the workers of a dask cluster, or else over threads."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import chain
from typing import Any, NamedTuple

from .compute import in_threads, progress

#: Tasks at the scheduler: this many for each thread of the cluster, within bounds. It holds their inputs; and an
#: adaptive cluster grows only if tasks are waiting.
WAITING_PER_THREAD, WAITING = 2, (8, 128)
#: dask's settings are shared by all threads.
_SUBMITTING = threading.Lock()


class Workers(NamedTuple):
    """Who does the work."""

    #: Of this process.
    threads: int
    #: A ``distributed.Client``.
    client: Any = None
    #: Set to end work that runs off the main thread, and so sees no interrupt.
    stop: threading.Event | None = None

    @property
    def slots(self) -> int:
        """How many tasks can run at a time."""
        return self.threads if self.client is None else max(sum(self.client.nthreads().values()), self.threads)


def spread[Input, Result, Task](
    work: Callable[[Input], Result], prepare: Callable[[Task], Input], tasks: Sequence[Task], workers: Workers
) -> Iterator[Result]:
    """Yield ``work(prepare(task))`` in order. ``prepare`` always runs here, so workers need no access to the data."""

    def begin(task: Task) -> Input:
        if workers.stop is not None and workers.stop.is_set():
            raise CancelledError
        return prepare(task)

    if workers.client is None:
        return in_threads(lambda task: work(begin(task)), tasks, workers.threads)
    return _on_cluster(work, begin, tasks, workers)


def spread_tasks[Input, Result, Task](
    work: Callable[[Input], Result],
    prepare: Callable[[Task], Input],
    tasks: Sequence[Task],
    workers: Workers,
    label: str,
    unit: str,
) -> Iterator[Result]:
    """Do as :func:`spread` does, with a progress bar."""
    return iter(progress(len(tasks), label, unit, spread(work, prepare, tasks, workers)))


def spread_genes[Input, Result](
    work: Callable[[Input], Result],
    prepare: Callable[[slice], Input],
    parts: Sequence[slice],
    workers: Workers,
    label: str,
) -> Iterator[tuple[slice, Result]]:
    """Yield each block of genes with its result, with a progress bar."""
    with progress(parts[-1].stop, label, "gene") as bar:
        for part, result in zip(parts, spread(work, prepare, parts, workers), strict=True):
            yield part, result
            bar.update(part.stop - part.start)


def spread_splits[Result](
    work: Callable[[int, Workers], Result], sizes: Sequence[int], workers: Workers, label: str, unit: str
) -> list[Result]:
    """Run ``work`` on the number of each split, with its share of the workers.

    Large splits get them all, in turn. Small ones run side by side, as little of each can be shared among threads.
    """
    large = [2 * workers.threads * size > sum(sizes) for size in sizes]
    in_turn, together = ([number for number in range(len(sizes)) if large[number] == side] for side in (True, False))
    alone = Workers(1, workers.client, stop := threading.Event())
    results = chain(
        (work(number, workers) for number in in_turn),
        in_threads(lambda number: work(number, alone), together, workers.threads),
    )
    try:
        found = dict(zip(in_turn + together, progress(len(sizes), label, unit, results), strict=True))
    finally:
        stop.set()
    return [found[number] for number in range(len(sizes))]


def _on_cluster[Input, Result, Task](
    work: Callable[[Input], Result], prepare: Callable[[Task], Input], tasks: Sequence[Task], workers: Workers
) -> Iterator[Result]:
    import dask

    preparing = threading.Semaphore(workers.threads)
    pending: set[Any] = set()
    stopped = False

    def run(task: Task) -> Result:
        with preparing:
            call = _Call(work, prepare(task))
        # The input goes with the task, unlike scattered data, so that the scheduler can repeat it when a worker dies.
        with _SUBMITTING, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            if stopped:
                raise CancelledError
            pending.add(future := workers.client.submit(_run, call, key=f"scspatialde-{uuid.uuid4().hex}"))
        del call
        result = future.result()
        with _SUBMITTING:
            pending.discard(future)
        return result

    try:
        yield from in_threads(run, tasks, min(max(WAITING_PER_THREAD * workers.slots, WAITING[0]), WAITING[1]))
    finally:
        with _SUBMITTING:
            stopped = True
            if pending and workers.client.status == "running":
                workers.client.cancel(list(pending))


class _Call:
    """Hides a task's input from dask, which would search it for keys and rebuild its tuples."""

    def __init__(self, work: Callable[[Any], Any], given: Any) -> None:
        self.work, self.given = work, given


def _run(call: _Call) -> Any:
    return call.work(call.given)
