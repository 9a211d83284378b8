"""Time and memory of SpatialDENet's functions, and CPU time a gene beside NEBULA, the fastest mixed model."""

import edgepython
import numpy as np
from anndata import AnnData
from common import ours, peak_bytes, print_table, save, seconds

import scspatialde as ssd

STUDIES = {
    "4,000 cells, 200 genes": {"n_cells": 500, "n_genes": 200},
    "40,000 cells, 500 genes": {"n_cells": 5000},
    "400,000 cells, 500 genes": {"n_cells": 50_000},
    "32,000 spots, 10,000 genes": {"n_cells": 4000, "n_genes": 10_000, "mean_count": 0.3},
    "40,000 cells, 500 genes, 40 subjects": {"n_cells": 1000, "n_subjects": 20},
}
N_PEER_GENES = 20


def nebula(adata: AnnData) -> None:
    """Fit the first genes with a random effect for each subject."""
    edgepython.glm_sc_fit(
        y=adata.X[:, :N_PEER_GENES].toarray().T,
        design=np.column_stack([np.ones(adata.n_obs), adata.obs["condition"] == "treated"]),
        sample=adata.obs["subject"].to_numpy(dtype=str),
        offset=np.asarray(adata.X.sum(axis=1)).ravel(),
        verbose=False,
    )


def measure(adata: AnnData) -> tuple[dict[str, float], dict[str, float]]:
    """Return the main job's figures, network included, and the wall time of the other functions."""

    def fit(**options: object) -> None:
        ours(AnnData(adata.X, obs=adata.obs.copy(), var=adata.var, obsm=dict(adata.obsm)), **options)

    wall, cpu = seconds(fit)
    ms, peer_ms = 1e3 * cpu / adata.n_vars, 1e3 * seconds(lambda: nebula(adata))[1] / N_PEER_GENES
    peak = peak_bytes(fit)
    main_job = {"wall s": wall, "peak GB": peak / 1e9, "CPU ms a gene": ms, "NEBULA's": peer_ms, "ratio": peer_ms / ms}

    ours(adata)
    jobs = {
        "tissue_network": lambda: ssd.pp.tissue_network(adata, library_key="section"),
        "published variant": lambda: fit(variant="published"),
        "de_results": lambda: ssd.get.de_results(adata),
        "volcano": lambda: save(ssd.pl.volcano(adata, show=False)),
        "gene": lambda: save(ssd.pl.gene(adata, "gene0", show=False)),
    }
    return main_job, {name: seconds(job)[0] for name, job in jobs.items()}


def main() -> None:
    """Print both tables."""
    figures = {name: measure(ssd.datasets.tissue_study(**settings)) for name, settings in STUDIES.items()}
    for index, heading in enumerate(["Study", "Wall seconds"]):
        print_table({name: [row[index]] for name, row in figures.items()}, heading)


if __name__ == "__main__":
    main()
