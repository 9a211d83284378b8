"""How well planted modules are found, and the time that modules and enrichment take."""

from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
from common import print_table, seconds
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import scspatialde as ssd
from scspatialde._core.bsnmani.fusion import fuse
from scspatialde._core.bsnmani.modules import _mixture, find_modules

#: Genes, subnetworks, genes in each, and the sd of the noise on weights of about 1.
PLANTED = [(30, 3, 8, 0.1), (140, 4, 28, 0.1), (140, 4, 28, 0.2), (140, 8, 15, 0.1), (500, 4, 25, 0.1)]
TIMED = [(140, 4), (1000, 4), (1000, 8), (3000, 4)]
#: Genes, sets and splits.
ENRICHED = [(1000, 200, 1), (20_000, 2000, 20)]
rng = np.random.default_rng(0)


def planted(n_genes: int, n_subnetworks: int, size: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return weights with a module for each subnetwork and one of the other genes, and the modules."""
    module = np.minimum(np.arange(n_genes) // size, n_subnetworks)
    u = np.eye(n_subnetworks + 1)[module, :-1] * rng.uniform(0.6, 1.4, (n_genes, 1))
    u += rng.normal(0, noise, u.shape)
    return u / np.linalg.norm(u, axis=0), module


def recovery(n_genes: int, n_subnetworks: int, size: int, noise: float) -> dict[str, float]:
    """Return the adjusted Rand index of the modules, and of the same mixture on the leading eigenvectors."""
    (u, truth), n_neighbors = planted(n_genes, n_subnetworks, size, noise), min(n_genes // 5, 20)
    leading = np.linalg.eigh(fuse(u, n_neighbors))[1][:, -n_subnetworks - 1 : -1]
    found = {
        "default": find_modules(u, np.ones(n_subnetworks), None, n_neighbors, 0, 0).module,
        "eigenvectors": _mixture(leading / leading.std(axis=0).max(), None, 0).argmax(axis=1),
    }
    return {name: adjusted_rand_score(truth, module) for name, module in found.items()}


def time_modules(n_genes: int, n_subnetworks: int) -> dict[str, float]:
    """Time the fusion and the mixtures, which are nearly all of `tl.modules`."""
    u = planted(n_genes, n_subnetworks, n_genes // (n_subnetworks + 1), 0.1)[0]
    return {"modules s": seconds(partial(find_modules, u, np.ones(n_subnetworks), None, 20, 0.95, 0))[0]}


def time_enrichment(n_genes: int, n_sets: int, n_splits: int) -> dict[str, float]:
    """Time sets of 10 to 500 genes against random results, in which a tenth of the genes are hits."""
    adata = ad.AnnData(np.zeros((1, n_genes)))
    tables = [
        pd.DataFrame({"log2fc": rng.normal(size=n_genes), "padj": rng.random(n_genes) / 2, "status": "ok"})
        for _ in range(n_splits)
    ]
    numbered = pd.concat([table.add_suffix(f"_{number}") for number, table in enumerate(tables)], axis=1)
    adata.varm["spatialdenet"] = (numbered if n_splits > 1 else tables[0]).set_axis(adata.var_names)
    comparisons = pd.DataFrame({"split": np.arange(n_splits).astype(str), "contrast": "b vs a"})
    params = {"tool": "spatialdenet", "variant": "default"}
    adata.uns["spatialdenet"] = {"format_version": 1, "params": params, "comparisons": comparisons}
    sizes = np.geomspace(10, 500, n_sets).astype(int)
    sets = {f"set{n}": adata.var_names[rng.choice(n_genes, size, replace=False)] for n, size in enumerate(sizes)}
    return {
        "enrich s": seconds(partial(ssd.tl.enrich, adata, sets))[0],
        "get s": seconds(partial(ssd.get.enrichment, adata))[0],
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        for measure, cases, n_runs in [
            (recovery, PLANTED, 10),
            (time_modules, TIMED, 1),
            (time_enrichment, ENRICHED, 1),
        ]:
            print_table({str(case): [measure(*case) for _ in range(n_runs)] for case in cases}, "Case")
