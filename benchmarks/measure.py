"""Wall time, CPU time and resident memory, and tables that print as they grow. Memory is read from Linux's /proc."""

import ctypes
import gc
import multiprocessing
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

MB, GB = 2**20, 2**30


class Cost(NamedTuple):
    """Seconds, and the peak of resident bytes: beyond those at the start, and in all."""

    wall: float
    cpu: float
    added: float
    peak: float


def _resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _cpu() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def once(job: Callable[[], object]) -> Cost:
    """Run the job. Freed memory first goes back to the system, or the job could reuse it unseen."""
    gc.collect()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, cpu, wall = _resident("VmRSS"), _cpu(), time.perf_counter()
    job()
    wall, cpu, peak = time.perf_counter() - wall, _cpu() - cpu, _resident("VmHWM")
    return Cost(wall, cpu, max(peak - before, 0), peak)


def best(job: Callable[[], object], seconds: float = 1) -> Cost:
    """Return the fastest of up to three runs, with the most memory of any. None starts after ``seconds``."""
    runs = [once(job)]
    while len(runs) < 3 and sum(run.wall for run in runs) < seconds:
        runs.append(once(job))
    return min(runs)._replace(added=max(run.added for run in runs))


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the function's result from a process that shares no memory with this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def text(value: object) -> str:
    """Round a number to about the digits that a timing can hold."""
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 0.995 else f"{value:.2g}"
    return str(value)


class Table:
    """A Markdown table. Its name, in a comment, finds its place in the manual."""

    def __init__(self, name: str, *columns: str) -> None:
        self.head = f"\n<!-- table: {name} -->\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|\n"
        self.width = len(columns)

    def add(self, *cells: object) -> None:
        """Print a row, after the head if it is the first."""
        print(f"{self.head}| {' | '.join(map(text, [*cells, *[''] * (self.width - len(cells))]))} |", flush=True)
        self.head = ""

    def add_beside(self, cells: list[object], others: list[tuple]) -> None:
        """Print a row that ends with the first of ``others``. The rest go below it."""
        for number, other in enumerate(others or [()]):
            self.add(*([""] * len(cells) if number else cells), *other)
