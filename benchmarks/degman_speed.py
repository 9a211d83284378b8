"""Time and memory of DEGman's functions, beside scanpy's Wilcoxon test."""

from anndata import AnnData
from common import degman, log_normalised, peak_bytes, print_table, save, seconds, wilcoxon

import scspatialde as ssd

SPARSE = {"n_subjects": 1, "subject_sd": 0, "median_count": 0.15}
STUDIES = {
    "150 cells, 20,000 genes": (ssd.datasets.degman_paper, {"n_genes": 20_000}, {}),
    "The same, published variant": (ssd.datasets.degman_paper, {"n_genes": 20_000}, {"variant": "published"}),
    "4,000 cells, 3,000 genes": (ssd.datasets.cell_study, SPARSE | {"n_cells": 2000, "n_genes": 3000}, {}),
    "40,000 cells, 3,000 genes": (ssd.datasets.cell_study, SPARSE | {"n_cells": 20_000, "n_genes": 3000}, {}),
    "400,000 cells, 1,000 genes": (ssd.datasets.cell_study, SPARSE | {"n_cells": 200_000}, {}),
    "8 subjects, 16,000 cells, 15,000 genes": (
        ssd.datasets.cell_study,
        {"n_cells": 2000, "n_genes": 15_000, "median_count": 0.05},
        {"subject_key": "subject"},
    ),
    "The same, 4 paired subjects": (
        ssd.datasets.cell_study,
        {"n_cells": 2000, "n_genes": 15_000, "median_count": 0.05, "paired": True},
        {"subject_key": "subject"},
    ),
}


def measure(adata: AnnData, options: dict) -> dict[str, float]:
    """Return one row of the table."""

    def fit() -> None:
        ssd.tl.degman(adata, "condition", **{"reference": "control", "subject_key": None} | options)

    (wall, cpu), logs = seconds(fit), log_normalised(adata)
    peer = seconds(lambda: wilcoxon(logs))[1]
    gene = degman(adata, **options)["pval"].idxmin()
    return {
        "wall s": wall,
        "CPU s": cpu,
        "Wilcoxon CPU s": peer,
        "input MB": (adata.X.data.nbytes + adata.X.indices.nbytes) / 1e6,
        "peak MB": peak_bytes(fit) / 1e6,
        "de_results s": seconds(lambda: ssd.get.de_results(adata, "degman"))[0],
        "distribution s": seconds(lambda: save(ssd.pl.distribution(adata, gene, show=False)))[0],
    }


if __name__ == "__main__":
    rows = {name: [measure(simulate(**settings), options)] for name, (simulate, settings, options) in STUDIES.items()}
    print_table(rows, "Study")
