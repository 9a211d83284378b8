"""Simulated studies for each kind of design: unchanged tissue, on which effects are then laid by thinning."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import scspatialde as ssd


def unchanged(rng: np.random.Generator, n_subjects: int, **options: object) -> AnnData:
    """Return tissue in which no gene changes, deep enough to be thinned."""
    options = {"n_cells": 800, "mean_count": 2.0, "de_fraction": 0} | options
    return ssd.datasets.tissue_study(n_subjects=n_subjects, rng=rng, **options)


def effects(rng: np.random.Generator, n_genes: int, share: float = 0.1, sizes: tuple = (0.5, 1.5)) -> np.ndarray:
    """Return log2 fold changes for a share of the genes."""
    return (rng.permutation(n_genes) < share * n_genes) * rng.uniform(*sizes, n_genes) * rng.choice([-1, 1], n_genes)


def thin(adata: AnnData, rng: np.random.Generator, values: pd.Series, log2fc: np.ndarray) -> np.ndarray:
    """Change each gene by ``log2fc`` for each unit of the cells' ``values``. Returns ``log2fc``."""
    counts, x = adata.X.tocoo(), np.asarray(values, dtype=float)
    change = x[counts.row] * log2fc[counts.col] - np.maximum(x.min() * log2fc, x.max() * log2fc)[counts.col]
    kept = rng.binomial(counts.data.astype(int), 2**change)
    adata.X = sparse.csr_matrix((kept, (counts.row, counts.col)), shape=counts.shape, dtype=np.float32)
    return log2fc


def by_subject(adata: AnnData, values: np.ndarray) -> np.ndarray:
    """Give each cell its subject's value. The controls come first."""
    return np.asarray(values)[adata.obs["subject"].cat.codes]


def treated(adata: AnnData) -> pd.Series:
    """Tell the treated cells."""
    return adata.obs["condition"] == "treated"


def with_batches(rng: np.random.Generator, n: int, *, spatial: bool) -> tuple[AnnData, np.ndarray]:
    """Two batches, which change half of the genes, hold the arms unevenly. Age changes a fifth."""
    if spatial:
        adata = unchanged(rng, n, mean_count=4)
    else:
        adata = ssd.datasets.cell_study(n_subjects=n, n_genes=500, de_fraction=0, median_count=4, rng=rng)
    late = np.concatenate([np.arange(n) < n // 3, np.arange(n) >= n // 3])
    adata.obs["batch"] = by_subject(adata, np.where(late, "late", "early"))
    adata.obs["age"] = by_subject(adata, rng.uniform(20, 80, 2 * n))
    thin(adata, rng, adata.obs["batch"] == "late", effects(rng, adata.n_vars, 0.5))
    if n > 3:
        thin(adata, rng, adata.obs["age"] / 60, effects(rng, adata.n_vars, 0.2))
    return adata, thin(adata, rng, treated(adata), effects(rng, adata.n_vars))


def with_cell_covariates(rng: np.random.Generator, n: int) -> tuple[AnnData, np.ndarray]:
    """Treated cells are larger, and more often of a second type. Each changes a third of the genes."""
    adata = unchanged(rng, n, mean_count=8)
    adata.obs["type"] = np.where(rng.random(adata.n_obs) < 0.2 + 0.4 * treated(adata), "B", "A")
    adata.obs["area"] = rng.beta(2 + 2 * treated(adata), 3)
    thin(adata, rng, adata.obs["type"] == "B", effects(rng, adata.n_vars, 0.33, (1, 3)))
    thin(adata, rng, adata.obs["area"], effects(rng, adata.n_vars, 0.33, (1, 3)))
    return adata, thin(adata, rng, treated(adata), effects(rng, adata.n_vars))


def with_doses(rng: np.random.Generator, n: int) -> tuple[AnnData, np.ndarray]:
    """Every subject has its own dose, from 0 to 1."""
    adata = unchanged(rng, n)
    adata.obs["dose"] = by_subject(adata, rng.permutation(np.linspace(0, 1, 2 * n)))
    return adata, thin(adata, rng, adata.obs["dose"], effects(rng, adata.n_vars))


def factorial(rng: np.random.Generator, n: int) -> tuple[AnnData, np.ndarray]:
    """Genotype and treatment each change a fifth of the genes. Returns their interaction."""
    adata = unchanged(rng, 2 * n, mean_count=4, n_cells=500)
    adata.obs["genotype"] = by_subject(adata, np.tile(["a", "b"], 2 * n))
    mutant = adata.obs["genotype"] == "b"
    for values in (mutant, treated(adata)):
        thin(adata, rng, values, effects(rng, adata.n_vars, 0.2))
    return adata, thin(adata, rng, mutant & treated(adata), effects(rng, adata.n_vars))


def with_missing_visits(rng: np.random.Generator, n: int) -> tuple[AnnData, np.ndarray]:
    """Each subject has both conditions, but for the last two, which have one each."""
    adata = unchanged(rng, n + 1, paired=True)
    adata = adata[~adata.obs["section"].isin(["control1.1", "treated2.1"])].copy()
    return adata, thin(adata, rng, treated(adata), effects(rng, adata.n_vars))


def annotated(rng: np.random.Generator, n: int) -> tuple[AnnData, np.ndarray]:
    """Both conditions lie side by side in each subject's one section."""
    adata = unchanged(rng, n, paired=True)
    adata.obs["section"] = adata.obs["subject"]
    adata.obsm["spatial"][treated(adata), 0] += adata.obsm["spatial"].max()
    return adata, thin(adata, rng, treated(adata), effects(rng, adata.n_vars))


def with_a_local_change(rng: np.random.Generator, n: int) -> tuple[AnnData, np.ndarray, np.ndarray]:
    """Change some genes everywhere, and others only in one region, which is cut to about 6% of the cells."""
    adata = unchanged(rng, n, n_cells=2500)
    inside = (adata.obs["region"] == "region0").to_numpy()
    left = pd.Series(adata.obsm["spatial"][:, 0]).groupby([adata.obs["section"].to_numpy(), inside]).rank(pct=True)
    adata = adata[~inside | (left <= 0.27)].copy()
    everywhere = thin(adata, rng, treated(adata), effects(rng, adata.n_vars))
    local = effects(rng, adata.n_vars, 0.05, (1, 2))
    return adata, everywhere, thin(adata, rng, treated(adata) & (adata.obs["region"] == "region0"), local)


def with_causes(rng: np.random.Generator, n: int) -> tuple[AnnData, pd.Series]:
    """Lay a region, with a fifth of the genes as markers, on a fifth of control sections and half of treated ones."""
    adata = unchanged(rng, n, n_cells=1500, mean_count=4)
    position = pd.Series(adata.obsm["spatial"][:, 0]).groupby(adata.obs["section"].to_numpy()).rank(pct=True)
    share = 0.2 + 0.35 * treated(adata).to_numpy() + by_subject(adata, rng.normal(0, 0.05, 2 * n))
    adata.obs["lesion"] = np.where(position < share, "lesion", "rest")
    mix = thin(adata, rng, position < share, np.abs(effects(rng, adata.n_vars, 0.2, (2, 4)))) != 0
    within = thin(adata, rng, treated(adata), effects(rng, adata.n_vars, 0.2)) != 0
    return adata, pd.Series(np.select([mix & within, mix, within], ["both", "mix", "within"], ""), adata.var_names)


def intensities(rng: np.random.Generator, n: int, zeros: bool) -> tuple[AnnData, np.ndarray]:
    """Return 40 skewed stains, in arms that differ in their regions. With ``zeros``, faint values are lost."""
    adata = ssd.datasets.tissue_study(
        n_subjects=n, n_cells=1500, n_genes=40, mean_count=200, region_imbalance=1, rng=rng
    )
    values = (adata.X.toarray() + 1) * rng.lognormal(0, 0.5, adata.shape) * rng.lognormal(0, 2, adata.n_vars)
    faint = np.array([np.quantile(column, rng.uniform(0, 0.7)) for column in values.T])
    adata.X = np.where(values > faint * zeros, values, 0)
    return adata, adata.var["log2fc"].to_numpy()


def normalised(rng: np.random.Generator, n: int) -> tuple[AnnData, np.ndarray]:
    """Return counts per 10,000, in arms that differ in their regions and twofold in depth."""
    adata = ssd.datasets.tissue_study(n_subjects=n, n_cells=1000, region_imbalance=1, depth_ratio=2, rng=rng)
    adata.layers["counts"] = adata.X
    adata.X = sparse.csr_matrix(adata.X.multiply(1e4 / adata.X.sum(axis=1)))
    return adata, adata.var["log2fc"].to_numpy()
