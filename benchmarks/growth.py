"""The cost of ten times the cells, genes or subjects, and the gain from a second thread."""

from functools import partial

from anndata import AnnData
from inputs import Study
from measure import Table, best
from options import Options
from threadpoolctl import threadpool_limits
from tools import TOOLS

#: The smaller study of each pair, which is large enough that fixed costs matter little.
BASES = {
    ("SpatialDENet", "cells"): Study(8, 200_000, 300, 0.12),
    ("SpatialDENet", "genes"): Study(8, 40_000, 800, 0.12),
    ("SpatialDENet", "subjects"): Study(16, 32_000, 300, 0.12),
    ("DEGman", "cells"): Study(16, 200_000, 500, 0.1),
    ("DEGman", "genes"): Study(16, 80_000, 500, 0.1),
    ("DEGman", "subjects"): Study(16, 80_000, 500, 0.1),
    ("Smoothie", "cells"): Study(20, 200_000, 40, 0.6),
    ("Smoothie", "genes"): Study(20, 200_000, 40, 0.6),
    ("Smoothie", "subjects"): Study(50, 200_000, 40, 0.6),
}
#: More subjects bring their own cells.
GROWN = {"cells": ["n_cells"], "genes": ["n_genes"], "subjects": ["n_subjects", "n_cells"]}


def seconds(tool: str, adata: AnnData, n_threads: int) -> float:
    """Return the wall time, with BLAS held to as many threads."""
    with threadpool_limits(n_threads):
        return best(partial(TOOLS[tool], adata, n_jobs=n_threads), seconds=3).wall


def run(options: Options) -> None:
    """Print the table."""
    times = ("Wall s", "Tenfold, s", "Ratio (goal: at most 12)", "Tenfold on one thread, s", "Gain (goal: 1.7)")
    table = Table("growth", "Ten times the", "From", *times)
    for (tool, axis), base in BASES.items():
        if options.wants(row := f"{axis}, {tool}"):
            TOOLS[tool](base.tiny().in_memory(options.seed))
            base = options.sized(base)
            small = seconds(tool, base.in_memory(options.seed), 2)
            adata = base._replace(**{field: 10 * getattr(base, field) for field in GROWN[axis]}).in_memory(options.seed)
            large, alone = seconds(tool, adata, 2), seconds(tool, adata, 1)
            table.add(row, base, small, large, f"{large / small:.1f}", alone, f"{alone / large:.2f}")
