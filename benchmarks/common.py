"""Running the methods, scoring them against the truth, and printing Markdown tables."""

import io
import logging
import time
import tracemalloc
from collections.abc import Callable

import edgepython
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy
from anndata import AnnData
from scipy import stats

import scspatialde as ssd

logging.getLogger("scspatialde").setLevel(logging.ERROR)


def ours(adata: AnnData, **options: object) -> pd.DataFrame:
    """Run SpatialDENet on a study with the simulators' column names."""
    ssd.tl.spatialdenet(
        adata, "condition", reference="control", subject_key="subject", library_key="section", **options
    )
    return ssd.get.de_results(adata).set_index("gene")


def pseudobulk(adata: AnnData, *, paired: bool = False) -> pd.Series:
    """Return the p-values of edgeR's robust quasi-likelihood test on each sample's summed counts."""
    members = adata.obs.groupby(["subject", "condition"], observed=True).indices
    subject, condition = np.array(list(members)).T
    sums = np.column_stack([np.asarray(adata.X[cells].sum(axis=0)).ravel() for cells in members.values()])
    baseline = pd.get_dummies(subject) if paired else np.ones(len(subject))
    design = np.column_stack([baseline, condition == "treated"]).astype(float)
    if len(design) == design.shape[1]:
        return pd.Series(np.nan, adata.var_names)
    return pd.Series(edger(sums, design), adata.var_names)


def edger(counts: np.ndarray, design: np.ndarray, n_tested: int = 1) -> np.ndarray:
    """Test the design's last columns, in counts of genes by samples or cells."""
    counts = edgepython.calc_norm_factors(edgepython.make_dgelist(counts=counts))
    fit = edgepython.glm_ql_fit(edgepython.estimate_disp(counts, design=design), design=design, robust=True)
    test = edgepython.glm_ql_ftest(fit, coef=list(range(design.shape[1] - n_tested, design.shape[1])))
    return test["table"]["PValue"].to_numpy()


def degman(adata: AnnData, **options: object) -> pd.DataFrame:
    """Run DEGman on a simulated study, by default with cells as the replicates."""
    ssd.tl.degman(adata, "condition", **{"reference": "control", "subject_key": None} | options)
    return ssd.get.de_results(adata, "degman").set_index("gene")


def log_normalised(adata: AnnData) -> AnnData:
    """Return the input that scanpy's tests expect."""
    logs = AnnData(adata.X.astype(np.float32), obs=adata.obs, var=adata.var)
    scanpy.pp.normalize_total(logs)
    scanpy.pp.log1p(logs)
    return logs


def wilcoxon(logs: AnnData) -> pd.Series:
    """Return the p-values of scanpy's Wilcoxon test."""
    scanpy.tl.rank_genes_groups(logs, "condition", reference="control", method="wilcoxon")
    return scanpy.get.rank_genes_groups_df(logs, "treated").set_index("names")["pvals"].reindex(logs.var_names)


def score(pval: pd.Series, truth: pd.DataFrame, prefix: str = "") -> dict[str, float]:
    """Power and false discovery proportion at an FDR of 0.05, and the share of unchanged genes with p < 0.05."""
    tested = pval.dropna()
    if tested.empty:
        return {}
    changed = truth.loc[tested.index, "is_de"].to_numpy()
    called = stats.false_discovery_control(tested) < 0.05
    return {
        f"{prefix}power": (called & changed).sum() / (truth["is_de"].sum() or np.nan),
        f"{prefix}FDR": (called & ~changed).sum() / max(called.sum(), 1),
        f"{prefix}null p<0.05": (tested[~changed] < 0.05).mean(),
    }


def coverage(table: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Share of the tested genes whose 95% interval holds the true effect."""
    return truth["log2fc"].between(table["log2fc_low"], table["log2fc_high"])[table["pval"].notna()].mean()


def seconds(job: Callable[[], object]) -> tuple[float, float]:
    """Return wall and CPU time, of the faster of two runs, so that compiling and importing do not count."""
    runs = []
    for _ in range(2):
        wall, cpu = time.perf_counter(), time.process_time()
        job()
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(runs)


def peak_bytes(job: Callable[[], object]) -> int:
    """Return the most memory that the job adds, as tracemalloc sees it."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def save(ax: plt.Axes) -> None:
    """Render a plot."""
    ax.get_figure(root=True).savefig(io.BytesIO())
    plt.close("all")


def print_table(rows: dict[str, list[dict[str, float]]], heading: str) -> None:
    """Print the mean of each row's runs."""
    means = pd.DataFrame({name: pd.DataFrame(runs).mean() for name, runs in rows.items()}).T
    means = means[list(max((run for runs in rows.values() for run in runs), key=len))]
    print(f"| {heading} | {' | '.join(means.columns)} |\n{'|---' * (means.shape[1] + 1)}|")
    for name, values in means.iterrows():
        print(f"| {name} | {' | '.join('' if np.isnan(value) else f'{value:.3f}' for value in values)} |")
