"""Wall time of each kind of design, and of the tests that reuse the fit."""

from functools import partial

import numpy as np
from anndata import AnnData
from common import ours, print_table, seconds

import scspatialde as ssd

SIZES = {
    "40,000 cells, 500 genes": (5000, 500),
    "400,000 cells, 500 genes": (50_000, 500),
    "40,000 cells, 2,000 genes": (5000, 2000),
}


def fit_afresh(adata: AnnData, **options: object) -> None:
    """Build the network too."""
    ours(AnnData(adata.X, obs=adata.obs.copy(), var=adata.var, obsm=dict(adata.obsm)), **options)


def measure(n_cells: int, n_genes: int) -> dict[str, float]:
    """Time every job on 4 v 4 subjects of this size."""
    adata, rng = ssd.datasets.cell_type_study(n_types=20, n_cells=n_cells, n_genes=n_genes), np.random.default_rng(0)
    adata.obs["batch"], adata.obs["area"] = adata.obs["subject"].cat.codes % 2, rng.lognormal(0, 0.3, adata.n_obs)
    designs = {
        "Plain fit": {},
        "A covariate of subjects": {"covariates": "batch"},
        "A covariate of cells": {"covariates": "area"},
        "20 cell types": {"split_by": "cell_type"},
        "Communities": {"by_region": True},
        "Intensities": {"family": "lognormal"},
    }
    times = {name: seconds(partial(fit_afresh, adata, **options))[0] for name, options in designs.items()}
    ours(adata)
    times["`tl.contrast`"] = seconds(partial(ssd.tl.contrast, adata, log2fc_threshold=0.5))[0]
    times["`tl.audit`"] = seconds(partial(ssd.tl.audit, adata))[0]

    adata = ssd.datasets.time_course(days=(0, 2, 4, 8), n_cells=n_cells // 4, n_genes=n_genes)
    times["Four visits"] = seconds(partial(ours, adata, time_key="day"))[0]
    times["`tl.contrast` of two visits"] = seconds(partial(ssd.tl.contrast, adata, "day", compared=8, reference=0))[0]
    return times


def main() -> None:
    """Print the table."""
    columns = {name: measure(*size) for name, size in SIZES.items()}
    jobs = next(iter(columns.values()))
    print_table({job: [{name: times[job] for name, times in columns.items()}] for job in jobs}, "Wall seconds")


if __name__ == "__main__":
    main()
