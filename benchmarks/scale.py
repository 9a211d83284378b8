"""Studies of the size of an atlas, each in a new process, against the goals for two cores."""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anndata as ad
import peers
from inputs import Study
from measure import GB, Cost, Table, in_new_process, once
from options import Options
from tools import TOOLS


class Goal(NamedTuple):
    """Memory is beyond the input or, from disk, in all."""

    tool: str
    study: Study
    seconds: int
    gigabytes: int
    rivals: tuple[peers.Peer, ...] = (peers.NEBULA, peers.EDGER)
    on_disk: bool = False


GOALS = {
    "Visium": Goal("SpatialDENet", Study(8, 32_000, 18_000, 0.2), 60, 1),
    "Xenium": Goal("SpatialDENet", Study(16, 2_000_000, 500, 0.12), 60, 2),
    "many subjects": Goal("SpatialDENet", Study(200, 400_000, 500, 0.12), 120, 2),
    "from disk": Goal("SpatialDENet", Study(16, 5_000_000, 5000, 0.02), 600, 4, (peers.NEBULA,), on_disk=True),
    "20 cell types": Goal("DEGman", Study(16, 1_000_000, 2000, 0.1), 60, 2, (peers.WILCOXON_BY_TYPE,)),
    "markers": Goal("Smoothie", Study(250, 1_000_000, 40, 0.6), 20, 1, (peers.SMOOTHIE,)),
}


def in_memory(goal: Goal, seed: int) -> tuple[Cost, list[tuple]]:
    """Compile on a tiny study, and then time ours and the peers."""
    TOOLS[goal.tool](goal.study.tiny().in_memory(seed))
    adata = goal.study.in_memory(seed)
    cost = once(partial(TOOLS[goal.tool], adata))
    return cost, peers.beside(cost, goal.rivals, adata)


def from_disk(goal: Goal, tiny: Path, path: Path) -> tuple[Cost, list[tuple]]:
    """Do the same from files. Opening the file is part of the job."""
    TOOLS[goal.tool](ad.read_h5ad(tiny, backed="r"))
    cost = once(lambda: TOOLS[goal.tool](ad.read_h5ad(path, backed="r")))
    return cost, peers.beside(cost, goal.rivals, ad.read_h5ad(path, backed="r"))


def measure(goal: Goal, options: Options) -> tuple[Cost, list[tuple]]:
    """Run one goal in a new process."""
    if not goal.on_disk:
        return in_new_process(in_memory, goal, options.seed)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        tiny, path = Path(folder, "tiny.h5ad"), Path(folder, "study.h5ad")
        goal.study.tiny().write(tiny, options.seed)
        in_new_process(goal.study.write, path, options.seed)
        return in_new_process(from_disk, goal, tiny, path)


def run(options: Options) -> None:
    """Print the table."""
    table = Table("scale", "Job", "Input", "Wall s", "Goal s", "Peak GB", "Goal GB", "CPU s", *peers.COLUMNS)
    for name, goal in GOALS.items():
        if options.wants(job := f"{goal.tool}, {name}"):
            study = options.sized(goal.study)
            cost, others = measure(goal._replace(study=study), options)
            memory, allowed = (cost.peak, f"{goal.gigabytes} in all") if goal.on_disk else (cost.added, goal.gigabytes)
            table.add_beside([job, study, cost.wall, goal.seconds, memory / GB, allowed, cost.cpu], others)
