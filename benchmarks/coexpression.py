"""Time, memory and accuracy of the network builders, on one thread.

To time the original Smoothie too, install smoothie-st in another environment and pass that one's Python as `--peer`.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from anndata import AnnData
from common import peak_bytes, print_table, seconds

import scspatialde as ssd

ONE_SECTION = {"n_sections": 1, "mean_count": 1}
COHORTS = {
    "80 patients, 64,000 cells, 30 genes": {},
    "1 patient, 100,000 cells, 140 genes": ONE_SECTION | {"n_patients": 1, "n_cells": 100_000, "n_genes": 140},
    "250 patients, 1,000,000 cells, 40 genes": ONE_SECTION | {"n_patients": 250, "n_cells": 4000, "n_genes": 40},
}
BUILDERS = {
    "Smoothie": {},
    "Smoothie, grid": {"grid": True},
    "WGCNA": {"method": "wgcna"},
    "WGCNA, bicor and TOM": {"method": "wgcna", "correlation": "bicor", "output": "tom"},
    "hdWGCNA": {"method": "hdwgcna"},
    "hdWGCNA, PCA": {"method": "hdwgcna", "metacell_space": "pca"},
    "SpaceX, 3 clusters": {"method": "spacex", "cluster_key": "cell_type"},
}
#: Prints the CPU time of the original, its worker process included, and saves its network.
PEER = """
import os, sys
import anndata, numpy, scanpy, smoothie
cells = anndata.read_h5ad(sys.argv[1])
started = sum(os.times()[:4])
scanpy.pp.normalize_total(cells, target_sum=1e3)
scanpy.pp.log1p(cells)
smoothed = smoothie.run_parallelized_smoothing(cells, False, float(sys.argv[3]), 1, num_processes=1)
numpy.save(sys.argv[2], smoothie.compute_correlation_matrix(smoothed.X)[0])
print(sum(os.times()[:4]) - started)
"""


def build(cells: AnnData, **options: object) -> AnnData:
    """Run a builder on a simulated cohort."""
    return ssd.pp.coexpression(cells, subject_key="patient", library_key="section", n_jobs=1, **options)


def measure(cells: AnnData, options: dict) -> dict[str, float]:
    """Return one row of the table. "r" compares the mean edge in a module with its true strength, over patients."""
    cohorts = []
    row = {"CPU s": seconds(lambda: cohorts.append(build(cells, **options)))[1]}
    row["peak MB"] = peak_bytes(lambda: build(cells, **options)) / 1e6
    if cohorts[0].n_obs > 1:
        strength, module = cells.uns["module_strength"].T, cells.var["module"]
        inside = [ssd.get.networks(cohorts[0][:, module == each]).mean(axis=(1, 2)) for each in range(len(strength))]
        row["r"] = np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(inside, strength, strict=True)])
    return row


def compare(cells: AnnData, python: str) -> None:
    """Print the original Smoothie's time and how far its edges are from ours, with the same settings."""
    options = {"target_sum": 1e3, "min_neighbors": 1}
    cohort = build(cells, **options)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "cells.h5ad"), Path(folder, "network.npy")
        cells.write_h5ad(source)
        command = [python, "-c", PEER, source, result, str(cohort.uns["coexpression"]["params"]["bandwidth"])]
        theirs = float(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-1])
        gap = np.abs(np.triu(np.load(result) - cohort.obsm["network"][0], 1)).max()
    ours = seconds(lambda: build(cells, **options))[1]
    print(f"Smoothie: {ours:.2f} CPU s, the original {theirs:.1f}. Edges differ by at most {gap:.0e}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has smoothie-st")
    peer = parser.parse_args().peer
    for name, settings in COHORTS.items():
        cells = ssd.datasets.patient_cohort(**settings)
        print_table({builder: [measure(cells, options)] for builder, options in BUILDERS.items()}, name)
        if peer and settings.get("n_patients") == 1:
            compare(cells, peer)
