"""Past a limit of size, the refusal comes before the memory is asked for."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from analyses import small_cohort, small_study
from helpers import degman, run
from scipy import sparse

import scspatialde as ssd

SPARE_BYTES = 2**30


def wide(n_subjects, n_genes, n_kinds=1, n_cells=10):
    """A count in each cell, and ``n_cells`` of each kind in each subject."""
    cell = np.arange(n_subjects * n_kinds * n_cells)
    subject = cell % n_subjects
    obs = {"subject": subject, "section": subject, "kind": cell // n_subjects % n_kinds}
    return ad.AnnData(
        sparse.csr_matrix((np.ones(len(cell)), (cell, cell % n_genes)), shape=(len(cell), n_genes)),
        pd.DataFrame(obs | {"condition": np.where(subject % 2, "treated", "control")}, index=cell.astype(str)),
        obsm={"spatial": np.random.default_rng(0).random((len(cell), 2))},
    )


networks = partial(ssd.pp.coexpression, subject_key="subject", library_key="section", min_cells=1)
tissue_network = partial(ssd.pp.tissue_network, library_key="section")


def with_many_fields():
    adata = wide(2, 5000, n_kinds=500)
    tissue_network(adata, n_nodes=1000)
    run(adata, split_by="kind")


#: What the refusal says, and the call.
CASES = {
    "20,000 genes for 200 subjects need 596.0 GB": lambda: networks(wide(200, 20_000)),
    "5,000 genes for 200 subjects need 37.3 GB": lambda: ssd.pp.cohort_from_networks(
        [sparse.eye(5000)] * 200, subjects=range(200), genes=range(5000)
    ),
    "20,000 neighbours each would need": lambda: tissue_network(wide(2000, 10), n_nodes=10, n_neighbors=20_000),
    "200,000 genes and 8 neighbours each would need": lambda: tissue_network(wide(2000, 200_000), n_nodes=10),
    "at least 30,000 nodes": lambda: tissue_network(wide(3000, 10), n_nodes=10),
    "form 600 samples": lambda: run(wide(600, 20_000)),
    "6,000 comparisons": lambda: degman(wide(2, 20_000, n_kinds=6000), split_by="kind"),
    "30,000 genes in 4,000 comparisons": lambda: degman(wide(2, 30_000, n_kinds=4000), split_by="kind"),
    "fits of 20,000 genes in 1 splits .* 400 samples": lambda: run(wide(400, 20_000)),
    "fits of 5,000 genes in 500 splits .* 2,000 nodes": with_many_fields,
    "tables of 30,000 genes in 2,000": lambda: run(wide(2, 30_000, n_kinds=2000), split_by="kind"),
    "The draws would need": lambda: ssd.tl.bsnmani(small_cohort(), n_draws=10**8),
}


def refusals_under_a_cap():
    import resource

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
    for message, call in CASES.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap")
def test_refusals_need_little_memory(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    subprocess.run([sys.executable, "-c", "import test_limits; test_limits.refusals_under_a_cap()"], check=True)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_values_whose_squares_cannot_be_held_are_refused(unit):
    adata, cohort = small_study(), small_cohort()
    adata.X, cohort.obsm["network"] = adata.X.astype(float) * unit, cohort.obsm["network"] * unit
    for call in (
        partial(run, adata, family="lognormal"),
        partial(networks, adata, normalize="none"),
        partial(ssd.tl.bsnmani, cohort),
        partial(ssd.tl.cross_validate, cohort, outcome="score"),
    ):
        with pytest.raises(ValueError, match="another unit"):
            call()
