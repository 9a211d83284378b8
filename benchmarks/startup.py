"""The first call after installing, and the first call of a later process, also where the package is read-only."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from inputs import Study
from measure import Table
from options import Options
from tools import TOOLS

import scspatialde as ssd

#: Imports the other packages that it is told of, and then times our import and a tiny fit.
SCRIPT = """
import contextlib, importlib, json, os, sys, time
for name in json.load(sys.stdin):
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
import anndata
adata = anndata.read_h5ad("tiny.h5ad")
started = time.perf_counter()
import scspatialde, tools
tools.TOOLS[sys.argv[1]](adata)
seconds = time.perf_counter() - started
others = [name for name in sys.modules if name.split(".")[0] not in ("scspatialde", "tools")]
writable = os.access(scspatialde.__path__[0], os.W_OK)
print(json.dumps({"seconds": seconds, "others": others, "writable": writable}))
"""
#: Permissions bind root only once it has given up the right to override them.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []


def start(tool: str, folder: Path, others: list[str], **variables: object) -> dict:
    """Run the script in a new process, on the copy of the package in the folder."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": f"{folder / 'site'}{os.pathsep}{Path(__file__).parent.resolve()}"}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [*AS_A_USER, sys.executable, "-c", SCRIPT, tool]
    done = subprocess.run(
        command, input=json.dumps(others), cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout) | {"announced": "yes" if "compiling" in done.stderr else "no"}


def measure(tool: str, folder: Path, seed: int) -> tuple:
    """Return a row. Each tool starts from empty caches, so it also compiles the kernels that the tools share."""
    package = folder / "site" / "scspatialde"
    shutil.copytree(ssd.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(package, quiet=1)  # As pip does.
    Study(8, 2000, 40, 0.3).write(folder / "tiny.h5ad", seed)
    first = start(tool, folder, [], NUMBA_CACHE_DIR=folder / "numba")
    later = start(tool, folder, first["others"], NUMBA_CACHE_DIR=folder / "numba")

    for path in [package, *package.rglob("*")]:
        path.chmod(0o555)
    home = {"HOME": folder, "XDG_CACHE_HOME": folder / ".cache"}
    start(tool, folder, [], **home)
    locked = start(tool, folder, first["others"], **home)
    if locked["writable"]:
        raise RuntimeError("The copy of the package could not be made read-only.")
    return first["seconds"], first["announced"], later["seconds"], locked["seconds"]


def run(options: Options) -> None:
    """Print the table. Compiling takes as long for a tiny input, so ``--quick`` does only the last tool."""
    columns = ("First call, s (goal: 30)", "Says that it compiles", "New process, s (goal: 2)", "The same, read-only")
    table = Table("startup", "Tool", *columns)
    for tool in list(TOOLS)[-1:] if options.quick else TOOLS:
        if options.wants(f"startup, {tool}"):
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                table.add(tool, *measure(tool, Path(folder), options.seed))
