"""Measure time and memory, and repeat the SpatialDENet paper's comparison. Prints Markdown. Needs Linux."""

import argparse
import os
import platform
import re
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import functions
import growth
import interfaces
import joblib
import matplotlib
import paper
import peers
import samplers
import scale
import startup
from measure import GB
from options import Options

import scspatialde as ssd

PARTS = {
    "functions": [functions],
    "scale": [scale, interfaces],
    "growth": [growth, startup],
    "paper": [paper],
    "samplers": [samplers],
}
USUAL = ["functions", "scale", "growth", "paper"]
PACKAGES = ["scspatialde", "numpy", "scipy", "numba", "anndata", "matplotlib", *peers.PACKAGES, "distributed"]


def describe(options: Options) -> None:
    """Print the hardware and the versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GB
    commit = subprocess.run("git describe --always --dirty", shell=True, cwd=ssd.__path__[0], capture_output=True)
    found = [package for package in PACKAGES if peers.installed(package)]
    print("<!-- table: machine -->\n")
    print(f"{model[1] if model else platform.machine()}, {memory:.0f} GB. Cores in use: {joblib.cpu_count()}.", end=" ")
    print(f"Commit {commit.stdout.decode().strip() or 'unknown'}, seed {options.seed}{', quick' * options.quick}.")
    print(f"Python {platform.python_version()}, {', '.join(f'{name} {version(name)}' for name in found)}.", flush=True)
    for package in sorted({*PACKAGES} - {*found}):
        print(f"{package} is not installed, so its rows are skipped. See benchmarks/requirements.txt.", flush=True)


def main() -> None:
    """Run the chosen parts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=USUAL, help=f"of {', '.join(PARTS)}; by default all but the last")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, only to see that everything runs")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="rows whose names hold any of these")
    parser.add_argument(
        "--folder", type=Path, help="for large files, which are removed, and the paper's runs, which stay"
    )
    parser.add_argument("--figure", type=Path, default="spatialdenet_paper.png")
    arguments = vars(parser.parse_args())
    if unknown := {*(parts := arguments.pop("parts"))} - {*PARTS}:
        parser.error(f"no part is called {unknown.pop()!r}; choose from {', '.join(PARTS)}")

    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as temporary:
        options = Options(**arguments | {"folder": (arguments["folder"] or Path(temporary)).resolve()})
        options.folder.mkdir(parents=True, exist_ok=True)
        describe(options)
        for part in parts:
            started = time.perf_counter()
            for module in PARTS[part]:
                module.run(options)
            print(f"\n`{part}` took {time.perf_counter() - started:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
