"""DEGman's power and error rates on simulated UMI counts, beside pseudobulk edgeR or Wilcoxon."""

import argparse

import numpy as np
import pandas as pd
from common import degman, print_table, score
from peers import log_normalised, pseudobulk, wilcoxon

import scspatialde as ssd

WITH_SUBJECTS = {
    "4 v 4": {},
    "4 v 4, level alone": {"changes": "level"},
    "4 v 4, spread alone": {"changes": "spread"},
    "2 v 2": {"n_subjects": 2},
    "8 v 8": {"n_subjects": 8},
    "20 v 20, 20 cells each": {"n_subjects": 20, "n_cells": 20},
    "3 subjects, paired": {"n_subjects": 3, "paired": True},
    "One arm three times as deep": {"depth_ratio": 3},
    "Sparse, 0.1 counts a gene": {"median_count": 0.1},
    "Panel of 60 genes": {"n_genes": 60},
}
WITHOUT_SUBJECTS = {
    "50 v 50 cells": {"n_cells": 50},
    "500 v 500": {"n_cells": 500},
    "500 v 500, level alone": {"n_cells": 500, "changes": "level"},
    "5,000 v 5,000": {"n_cells": 5000},
    "500 v 500, one arm three times as deep": {"n_cells": 500, "depth_ratio": 3},
}


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)

    def with_subjects(settings: dict) -> dict[str, float]:
        adata = ssd.datasets.cell_study(rng=rng, **settings)
        peer = pseudobulk(adata, paired=settings.get("paired", False))
        return score(degman(adata, subject_key="subject")["pval"], adata.var) | score(peer, adata.var, "edgeR ")

    def without_subjects(settings: dict) -> dict[str, float]:
        adata = ssd.datasets.cell_study(n_subjects=1, subject_sd=0, rng=rng, **settings)
        return score(degman(adata)["pval"], adata.var) | score(wilcoxon(log_normalised(adata)), adata.var, "Wilcoxon ")

    for run, studies in [(with_subjects, WITH_SUBJECTS), (without_subjects, WITHOUT_SUBJECTS)]:
        print_table({name: [run(each) for _ in range(arguments.runs)] for name, each in studies.items()}, "Study")

    for median_count in (1, 10):
        adata = ssd.datasets.cell_study(n_genes=10_000, median_count=median_count, rng=rng)
        table = degman(adata, subject_key="subject")
        labels = pd.crosstab(adata.var["change"], table["change"].where(table["hit"]), normalize="index")
        print_table({name: [row.to_dict()] for name, row in labels.iterrows()}, f"{median_count} counts a gene")


if __name__ == "__main__":
    main()
