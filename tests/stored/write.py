"""Write small files with each kind of result: ``PYTHONPATH=tests python tests/stored/write.py``.

Run it once for each new format. Files that exist are kept, as they stand for what users have saved.
"""

from functools import partial
from pathlib import Path

from analyses import analyse_cohort, gene_sets, small_cohort, small_study
from helpers import degman, run

import scspatialde as ssd
from scspatialde._data.options import FORMAT_VERSION


def time(adata):
    run(adata, time_key="day")
    ssd.tl.contrast(adata, at={"day": 7})
    ssd.tl.audit(adata, n_relabellings=2, log2fc=[2], fdr=0.5)


def regions(adata):
    run(adata, by_region="zone")


def splits(adata):
    run(adata, split_by="kind", covariates=["age", "area"])
    degman(adata, subject_key="subject", split_by="kind")
    ssd.tl.enrich(adata, gene_sets(adata), fdr=0.5)


study = partial(small_study, n_cells=40, n_genes=12)
FILES = {
    "time": (study, time),
    "regions": (study, regions),
    "splits": (study, splits),
    "cohort": (small_cohort, analyse_cohort),
}

if __name__ == "__main__":
    for name, (make, analyse) in FILES.items():
        if not (path := Path(__file__).with_name(f"{name}_format{FORMAT_VERSION}.h5ad")).exists():
            analyse(adata := make())
            adata.write_h5ad(path)
