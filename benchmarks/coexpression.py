"""Accuracy of the network builders, and how far our Smoothie's edges are from the original's."""

import numpy as np
import peers
from anndata import AnnData
from common import print_table

import scspatialde as ssd

BUILDERS = {
    "Smoothie": {},
    "Smoothie, grid": {"grid": True},
    "WGCNA": {"method": "wgcna"},
    "WGCNA, bicor and TOM": {"method": "wgcna", "correlation": "bicor", "output": "tom"},
    "hdWGCNA": {"method": "hdwgcna"},
    "hdWGCNA, PCA": {"method": "hdwgcna", "metacell_space": "pca"},
    "SpaceX, 3 clusters": {"method": "spacex", "cluster_key": "cell_type"},
}


def build(cells: AnnData, **options: object) -> AnnData:
    """Run a builder on a simulated cohort."""
    return ssd.pp.coexpression(cells, subject_key="patient", library_key="section", **options)


def accuracy(cells: AnnData, options: dict) -> float:
    """Return the correlation, over patients, of the mean edge in a module with its true strength."""
    cohort, strength, module = build(cells, **options), cells.uns["module_strength"].T, cells.var["module"]
    inside = [ssd.get.networks(cohort[:, module == each]).mean(axis=(1, 2)) for each in range(len(strength))]
    return np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(inside, strength, strict=True)])


def gap_to_original() -> float:
    """Return the largest difference between the two Smoothies' edges, with the same settings."""
    cells = ssd.datasets.patient_cohort(n_patients=1, n_sections=1, n_cells=100_000, n_genes=140, mean_count=1)
    cohort = build(cells, target_sum=1e3, min_neighbors=1)
    with peers.on_one_thread():
        theirs = peers.smoothie(cells, cohort.uns["coexpression"]["params"]["bandwidth"])
    return np.abs(np.triu(theirs - cohort.obsm["network"][0], 1)).max()


if __name__ == "__main__":
    cells = ssd.datasets.patient_cohort()
    print_table({builder: [{"r": accuracy(cells, options)}] for builder, options in BUILDERS.items()}, "Builder")
    if peers.installed("smoothie-st"):
        print(f"Edges differ from the original Smoothie's by at most {gap_to_original():.0e}.")
