"""The benchmarks cover the whole API. Nothing is timed here, and no peer is needed."""

import subprocess
import sys
from pathlib import Path

import scspatialde as ssd

#: The benchmarks' modules have common names, so they are imported in another process.
SCRIPT = "from functions import CASES; print(*(name.split(',')[0] for name in CASES))"


def test_every_public_function_has_a_benchmark():
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1] / 'benchmarks')!r}); {SCRIPT}"
    covered = subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert set(covered.split()) == {f"{part}.{name}" for part in ssd.__all__ for name in getattr(ssd, part).__all__}
