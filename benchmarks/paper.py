"""The SpatialDENet paper's figures 1c and 2, on its simulation."""

import time
from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import peers
from anndata import AnnData
from common import ours, score
from measure import Table
from options import Options

import scspatialde as ssd

N_RUNS = 30
MEASURES = ["FDR", "power", "F1", "Youden's J"]
LEVELS = np.linspace(0, 0.2, 81)
COLOURS = ["#0072B2", "#56B4E9", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#555555"]
#: Each method's package and p-values. With one section an arm, edgeR and PyDESeq2 take cells as replicates, as in
#: the paper, and use the size factors that they offer for counts with many zeros.
METHODS: dict[str, tuple[str, Callable[[AnnData], object]]] = {
    "SpatialDENet": ("scspatialde", lambda adata: ours(adata, n_jobs=1)["pval"]),
    "SpatialDENet, published": ("scspatialde", lambda adata: ours(adata, variant="published", n_jobs=1)["pval"]),
    "NEBULA": ("edgepython", peers.nebula),
    "edgeR": ("edgepython", lambda adata: peers.edger(adata.X.toarray().T, peers.two_arms(adata), method="TMMwsp")),
    "PyDESeq2": ("pydeseq2", partial(peers.deseq, size_factors="poscounts")),
    "Wilcoxon": ("scanpy", lambda adata: peers.wilcoxon(peers.log_normalised(adata), tie_correct=True)),
    "Wilcoxon, not normalised": ("scanpy", partial(peers.wilcoxon, tie_correct=True)),
}


def power_curve(pval: pd.Series, is_de: pd.Series) -> np.ndarray:
    """Return the most power that any cut of the p-values has, with a false discovery proportion up to each level."""
    at_cut = is_de.groupby(pval).agg(["sum", "size"]).cumsum()
    proportion, power = 1 - at_cut["sum"] / at_cut["size"], at_cut["sum"] / is_de.sum()
    return np.array([power.where(proportion <= level + 1e-9, 0).max() for level in LEVELS])


def one_run(method: Callable[[AnnData], object], seed: list[int]) -> dict[str, float]:
    """Return the paper's equations 12 and 13, the time, and the curve."""
    adata, started = ssd.datasets.spatialdenet_paper(rng=np.random.default_rng(seed)), time.process_time()
    with peers.on_one_thread():
        pval = pd.Series(method(adata), adata.var_names)
    row = {"CPU s": time.process_time() - started} | score(pval, adata.var)
    precision, power = 1 - row["FDR"], row["power"]
    row |= {"F1": 2 * precision * power / (precision + power or 1), "Youden's J": power - row["FDR"]}
    return row | {
        f"at {level:g}": each for level, each in zip(LEVELS, power_curve(pval, adata.var["is_de"]), strict=True)
    }


def draw(results: dict[str, pd.DataFrame]) -> plt.Figure:
    """Draw the mean curves, and each run's false discovery proportion and power."""
    figure, (curves, *boxes) = plt.subplots(1, 3, figsize=(10, 3.2), width_ratios=[1.4, 1, 1], layout="constrained")
    for row, (name, runs) in enumerate(results.items()):
        colour = COLOURS[list(METHODS).index(name)]
        # Thinner in turn, so that curves which coincide all show.
        curves.plot(LEVELS, runs.filter(like="at ").mean(), color=colour, linewidth=max(8 - 1.6 * row, 1.5))
        for ax, measure in zip(boxes, MEASURES, strict=False):
            ax.scatter(runs[measure], row + np.linspace(-0.25, 0.25, len(runs)), s=6, color=colour)
    curves.set(xlabel="false discovery proportion", ylabel="power, at the best cut")
    for ax, label in zip(boxes, ["false discovery proportion", "power"], strict=True):
        ax.set(xlabel=f"{label}\nat padj < 0.05", ylim=(len(results) - 0.5, -0.5), yticks=[])
    boxes[0].set_yticks(range(len(results)), results)
    for text, name in zip(boxes[0].get_yticklabels(), results, strict=True):
        text.set_color(COLOURS[list(METHODS).index(name)])
    boxes[0].axvline(0.05, color="grey", linewidth=0.8, linestyle=":")
    return figure


def run(options: Options) -> None:
    """Print the table and save the figure. Methods that ``--only`` leaves out keep their runs in ``--folder``."""
    n_runs, results = 2 if options.quick else N_RUNS, {}
    table = Table("paper", "Method", *MEASURES, "Power at a true FDR of 0.01", "CPU s a run")
    for name, (package, method) in METHODS.items():
        path = options.folder / f"paper, {n_runs} runs, seed {options.seed}, {name}.csv"
        if options.wants(name) and peers.installed(package):
            pd.DataFrame([one_run(method, [options.seed, run]) for run in range(n_runs)]).to_csv(path, index=False)
        if path.exists():
            runs = results[name] = pd.read_csv(path)
            means = [f"{runs[measure].mean():.3f} ± {runs[measure].sem():.3f}" for measure in [*MEASURES, "at 0.01"]]
            table.add(name, *means, runs["CPU s"].median())
    if results:
        draw(results).savefig(options.figure, dpi=100)
