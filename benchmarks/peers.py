"""Other packages' methods, on studies with the simulators' column names. Each imports its package only when called."""

import gc
import io
import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numba
import numpy as np
import pandas as pd
from anndata import AnnData
from inputs import Study
from measure import Cost, best
from scipy import sparse
from threadpoolctl import threadpool_limits

#: Each peer's module, by the name that installs it.
PACKAGES = {"edgepython": "edgepython", "pydeseq2": "pydeseq2", "smoothie-st": "smoothie", "scanpy": "scanpy"}
#: What a slow peer is timed on.
N_GENES, N_TYPES, N_PATIENTS = 12, 2, 3


def installed(package: str) -> bool:
    """Whether a peer can run."""
    return find_spec(PACKAGES.get(package, package)) is not None


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Give a peer one thread, so that idle ones add no CPU time, and keep its messages out of the tables."""
    n_threads = numba.get_num_threads()
    numba.set_num_threads(1)
    gc.freeze()  # smoothie-st collects garbage often, and should not pay for our objects.
    try:
        with (
            threadpool_limits(1),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        gc.unfreeze()
        numba.set_num_threads(n_threads)


def two_arms(adata: AnnData) -> np.ndarray:
    """Return the design of an intercept and the treatment."""
    return np.column_stack([np.ones(adata.n_obs), adata.obs["condition"] == "treated"])


def summed(adata: AnnData) -> AnnData:
    """Return each sample's summed counts."""
    samples = adata.obs.groupby(["subject", "condition"], observed=True)
    members = sparse.csr_matrix((np.ones(adata.n_obs, np.float32), (samples.ngroup(), np.arange(adata.n_obs))))
    obs = samples.size().index.to_frame(index=False).astype(str).rename(index=str)
    return AnnData(sparse.csr_matrix(members @ adata.X, dtype=float), obs=obs, var=adata.var)


def pseudobulk(adata: AnnData, *, paired: bool = False) -> pd.Series:
    """Return the p-values of edgeR's robust quasi-likelihood test on each sample's summed counts."""
    sums = summed(adata)
    design = two_arms(sums)
    if paired:
        design = np.column_stack([pd.get_dummies(sums.obs["subject"]), design[:, 1]])
    if len(design) == design.shape[1]:
        return pd.Series(np.nan, adata.var_names)
    return pd.Series(edger(sums.X.toarray().T, design), adata.var_names)


def edger(counts: np.ndarray, design: np.ndarray, n_tested: int = 1, method: str = "TMM") -> np.ndarray:
    """Test the design's last columns, in counts of genes by samples or cells."""
    import edgepython

    counts = edgepython.calc_norm_factors(edgepython.make_dgelist(counts=counts), method=method)
    fit = edgepython.glm_ql_fit(edgepython.estimate_disp(counts, design=design), design=design, robust=True)
    test = edgepython.glm_ql_ftest(fit, coef=list(range(design.shape[1] - n_tested, design.shape[1])))
    return test["table"]["PValue"].to_numpy()


def nebula(adata: AnnData, offset: np.ndarray | None = None) -> np.ndarray:
    """Fit a random effect for each subject. Without an offset, NEBULA makes one by TMM."""
    import edgepython

    subject = adata.obs["subject"].cat.codes.to_numpy()
    fit = edgepython.glm_sc_fit(
        adata.X.toarray().T, design=two_arms(adata), sample=subject, offset=offset, verbose=False
    )
    return edgepython.glm_sc_test(fit)["table"]["PValue"].to_numpy()


def deseq(adata: AnnData, size_factors: str = "ratio") -> pd.Series:
    """Return the p-values of PyDESeq2's Wald test, with the rows as replicates."""
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    counts = adata.to_df().astype(int)
    fit = DeseqDataSet(counts=counts, metadata=adata.obs, size_factors_fit_type=size_factors, n_cpus=1, quiet=True)
    fit.deseq2()
    test = DeseqStats(fit, ["condition", "treated", "control"], n_cpus=1, quiet=True)
    test.summary()
    return test.results_df["pvalue"]


def log_normalised(adata: AnnData, target_sum: float | None = None) -> AnnData:
    """Return the input that scanpy's tests expect."""
    import scanpy

    logs = AnnData(adata.X.astype(np.float32), obs=adata.obs, var=adata.var, obsm=dict(adata.obsm))
    scanpy.pp.normalize_total(logs, target_sum=target_sum)
    scanpy.pp.log1p(logs)
    return logs


def wilcoxon(logs: AnnData, **options: object) -> pd.Series:
    """Return the p-values of scanpy's Wilcoxon test."""
    import scanpy

    scanpy.tl.rank_genes_groups(logs, "condition", reference="control", method="wilcoxon", **options)
    return scanpy.get.rank_genes_groups_df(logs, "treated").set_index("names")["pvals"].reindex(logs.var_names)


def smoothie(section: AnnData, bandwidth: float = 25) -> np.ndarray:
    """Return the original Smoothie's network. The default is our bandwidth for the simulators' cells."""
    import smoothie

    # Linux's usual way. A spawned process defaults to another, whose workers would import everything again.
    multiprocessing.set_start_method("fork", force=True)
    smoothed = smoothie.run_parallelized_smoothing(log_normalised(section, 1e3), False, bandwidth, 1, num_processes=1)
    return smoothie.compute_correlation_matrix(smoothed.X)[0]


#: A job, and how many times larger the whole one is.
Share = tuple[Callable[[], object], float]


def _whole(method: Callable[[AnnData], object], adata: AnnData) -> Share:
    return partial(method, adata), 1


def _some_genes(adata: AnnData) -> Share:
    genes, columns, totals = np.linspace(0, adata.n_vars - 1, N_GENES).astype(int), [], []
    for piece, _, _ in adata.chunked_X(50_000):
        columns.append(piece[:, genes])
        totals.append(np.asarray(piece.sum(axis=1), float).ravel())
    few = AnnData(sparse.vstack(columns), obs=adata.obs)
    return partial(nebula, few, np.maximum(np.concatenate(totals), 1)), adata.n_vars / N_GENES


def _some_groups(method: Callable[[AnnData], object], column: str, n_groups: int, adata: AnnData) -> Share:
    groups = [adata[adata.obs[column] == name].copy() for name in adata.obs[column].cat.categories[:n_groups]]
    return lambda: [method(group) for group in groups], adata.n_obs / sum(group.n_obs for group in groups)


def _ranks(adata: AnnData) -> pd.Series:
    return wilcoxon(log_normalised(adata))


class Peer(NamedTuple):
    """A method to time beside ours. ``share`` cuts the input down, outside the timing."""

    name: str
    package: str
    share: Callable[[AnnData], Share]


NEBULA = Peer("NEBULA", "edgepython", _some_genes)
EDGER = Peer("edgeR on sums", "edgepython", partial(_whole, pseudobulk))
DESEQ = Peer("PyDESeq2 on sums", "pydeseq2", partial(_whole, lambda adata: deseq(summed(adata))))
WILCOXON = Peer("Wilcoxon", "scanpy", partial(_whole, _ranks))
WILCOXON_BY_TYPE = Peer("Wilcoxon", "scanpy", partial(_some_groups, _ranks, "cell_type", N_TYPES))
SMOOTHIE = Peer("smoothie-st", "smoothie-st", partial(_some_groups, smoothie, "section", N_PATIENTS))
COLUMNS = ("Peer", "Peer's CPU s", "Peer's over ours")


def beside(ours: Cost, peers: Sequence[Peer], adata: AnnData) -> list[tuple[str, float, float]]:
    """Return `COLUMNS` for each peer that is installed, the fastest first. Each runs on one thread, once compiled."""
    rows = []
    for peer in (peer for peer in peers if installed(peer.package)):
        with on_one_thread():  # Limits only the libraries that are loaded, which this call sees to.
            peer.share(Study(8, 4000, 40, 0.3).in_memory(0))[0]()
        with on_one_thread():
            job, factor = peer.share(adata)
            cpu = best(job).cpu * factor
        rows.append((peer.name + ", extrapolated" * (factor > 1), cpu, cpu / ours.cpu))
    return sorted(rows, key=lambda row: row[1])
