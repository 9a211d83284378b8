"""Power and error rates on real sections: split the subjects at random, and plant effects by thinning counts."""

import argparse
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import coverage, ours, print_table, score
from peers import pseudobulk
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from tqdm import tqdm


def spatial_program(real: ad.AnnData, component: int) -> np.ndarray:
    """Return the genes' loadings on a principal component of the variation inside sections."""
    counts = real.X.toarray()
    depth = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    logs = pd.DataFrame(np.log1p(counts / depth * np.median(depth)))
    within = logs - logs.groupby(real.obs["section"].to_numpy()).transform("mean")
    return randomized_svd(within.to_numpy(), component + 1, random_state=0)[2][component]


def plant(real: ad.AnnData, loadings: np.ndarray, rng: np.random.Generator) -> ad.AnnData:
    """Change the tenth of genes with the largest loadings two- to fourfold, each in its loading's direction."""
    subjects = real.obs["subject"].unique()
    treated = real.obs["subject"].isin(rng.choice(subjects, len(subjects) // 2, replace=False)).to_numpy()
    is_de = np.abs(loadings) > np.quantile(np.abs(loadings), 0.9)
    log2fc = is_de * np.sign(loadings) * rng.uniform(1, 2, real.n_vars)

    counts = sparse.csr_matrix(real.X, copy=True)
    direction = np.repeat(np.where(treated, 1, -1), np.diff(counts.indptr))
    counts.data = rng.binomial(counts.data.astype(int), np.minimum(2 ** (direction * log2fc[counts.indices]), 1))
    obs = real.obs.assign(condition=np.where(treated, "treated", "control"))
    var = real.var[[]].assign(is_de=is_de, log2fc=log2fc)
    return ad.AnnData(counts, obs=obs, var=var, obsm={"spatial": real.obsm["spatial"]})


def main() -> None:
    """Print two rows for each file: for random genes, and for the genes of one spatial program."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("h5ad", nargs="+", type=Path)
    parser.add_argument("--subject", default="subject")
    parser.add_argument("--library", default="sample")
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, rows = np.random.default_rng(arguments.seed), {}
    for path in arguments.h5ad:
        real = ad.read_h5ad(path)
        real.obs = pd.DataFrame({"subject": real.obs[arguments.subject], "section": real.obs[arguments.library]})
        for run in tqdm(range(arguments.runs), leave=False):
            choices = {"random genes": rng.normal(size=real.n_vars), "a program": spatial_program(real, 1 + run % 4)}
            for name, loadings in choices.items():
                adata = plant(real, loadings, rng)
                table = ours(adata)
                row = score(table["pval"], adata.var) | {"coverage": coverage(table, adata.var)}
                row["unadjusted power"] = score(table["unadjusted_pval"], adata.var)["power"]
                rows.setdefault(f"{path.stem}, {name}", []).append(row | score(pseudobulk(adata), adata.var, "edgeR "))
    print_table(rows, "Data")


if __name__ == "__main__":
    main()
