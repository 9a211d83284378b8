"""Compile kernels once, keep them on disk, and say when that causes a wait."""

import gc
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from tqdm import tqdm

#: Only the fast-math flags that keep NaN and infinity.
OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
NOTICE = "scspatialde is compiling. Each tool does so once after installing, for up to half a minute."


def compile_lazily(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function, to be compiled or loaded at its first call."""
    try:
        return numba.njit(cache=True, nogil=True, **OPTIONS)(function)
    except RuntimeError:  # Neither the package's folder nor the user's home can be written to, as in many containers.
        settings: Any = numba.config
        folder, usual = _private_folder(), settings.CACHE_DIR
        settings.CACHE_DIR = folder or ""
        try:
            return numba.njit(cache=folder is not None, nogil=True, **OPTIONS)(function)
        finally:
            settings.CACHE_DIR = usual


def _private_folder() -> str | None:
    """Return a temporary folder that nobody else can write to, since what is cached there gets run."""
    try:
        folder = Path(tempfile.gettempdir(), f"scspatialde-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
    except AttributeError, OSError:
        return None
    found = folder.lstat()
    return str(folder) if found.st_uid == os.getuid() and not found.st_mode & 0o077 else None


@cache
def _announce() -> None:
    tqdm.write(NOTICE, file=sys.stderr)


class _WhileCompiling(event.Listener):
    """Announce the wait, and pause the garbage collector, which would lengthen it.

    numba sends this event when it compiles, under its lock, and not when it loads from its cache.
    """

    paused_for: object = None

    def on_start(self, sent: event.Event) -> None:
        if str(sent.data["dispatcher"].py_func.__module__).startswith("scspatialde."):
            _announce()
            if gc.isenabled():
                self.paused_for = sent.data
                gc.disable()

    def on_end(self, sent: event.Event) -> None:
        if sent.data is self.paused_for:
            self.paused_for = None
            gc.enable()


event.register("numba:compile", _WhileCompiling())
