"""Power, error rates and coverage on simulated studies, beside pseudobulk edgeR, and by the number of nodes."""

import argparse

from common import coverage, ours, print_table, score
from peers import pseudobulk
from tqdm import tqdm

import scspatialde as ssd

SCENARIOS = {
    "4 v 4": {},
    "Regions differ by arm": {"region_imbalance": 1},
    "Regions differ greatly": {"region_imbalance": 3},
    "One arm three times as deep": {"depth_ratio": 3},
    "Sparse, 0.05 counts a gene": {"mean_count": 0.05},
    "Deep, 20 counts a gene": {"mean_count": 20, "n_cells": 500, "region_imbalance": 1},
    "Panel of 60 genes": {"n_genes": 60, "region_imbalance": 1},
    "40% of genes change": {"de_fraction": 0.4},
    "2 v 2": {"n_subjects": 2},
    "1 v 1": {"n_subjects": 1},
    "3 v 3, 3 sections each": {"n_subjects": 3, "n_sections": 3, "n_cells": 700},
    "3 v 3, 20 cells each": {"n_subjects": 3, "n_cells": 20},
    "3 subjects, paired": {"n_subjects": 3, "paired": True},
    "20 v 20, sparse, unequal depth": {"n_subjects": 20, "n_cells": 200, "mean_count": 0.05, "depth_ratio": 3},
}


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = [[arguments.seed, run] for run in range(arguments.runs)]

    rows = {name: [] for name in SCENARIOS}
    for index, (name, settings) in enumerate(tqdm(SCENARIOS.items(), leave=False)):
        for seed in seeds:
            adata = ssd.datasets.tissue_study(**settings, rng=[*seed, index])
            table, peer = ours(adata), pseudobulk(adata, paired=settings.get("paired", False))
            row = score(table["pval"], adata.var) | {"coverage": coverage(table, adata.var)}
            rows[name].append(row | score(peer, adata.var, "edgeR "))
    print_table(rows, "Study")

    rows = {}
    for seed in tqdm(seeds, leave=False):
        adata = ssd.datasets.tissue_study(region_imbalance=1, rng=seed)
        default = ours(adata)
        for n_nodes in (4, 9, 18, 36, 72, 144):
            ssd.pp.tissue_network(adata, library_key="section", n_nodes=n_nodes)
            table = ours(adata)
            agreement = {"r of log2fc with default": table["log2fc"].corr(default["log2fc"])}
            rows.setdefault(str(n_nodes), []).append(score(table["pval"], adata.var) | agreement)
    print_table(rows, "Nodes a section")


if __name__ == "__main__":
    main()
