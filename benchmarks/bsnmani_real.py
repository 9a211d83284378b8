"""Held-out scores on three public cohorts, beside the baselines."""

import argparse
from pathlib import Path

import anndata as ad
import numpy as np

import scspatialde as ssd

BUILDERS = ("smoothie", "wgcna", "hdwgcna", "spacex")
DEMENTIA = {"outcome": "dementia", "covariates": ["atherosclerosis_score"]}
CELLS = {
    "Breast, MIBI": ("keren_tnbc_mibi", "keren_tnbc_clinical", "os_days", "os_event", ["age", "stage_code"]),
    "Lung, Vectra": (
        "lung_vectra",
        "lung_vectra_clinical",
        "survival_days",
        "survival_status",
        ["age", "stage", "gender"],
    ),
}


def brains(folder: Path, builder: str) -> ad.AnnData:
    """Load the BSNMani paper's own networks."""
    stored = np.load(folder / f"seaad_networks_{builder}.npz")
    cohort = ssd.pp.cohort_from_networks(stored["networks"], subjects=stored["patient"], genes=stored["genes"])
    ssd.pp.add_clinical(cohort, folder / "seaad_clinical.csv", on="patient")
    return cohort


def report(name: str, cohort: ad.AnnData, **options: object) -> None:
    """Print a row: each model's AUC or C-index, and BSNMani's gain over the covariates."""
    ssd.tl.cross_validate(cohort, **{"n_repeats": 10} | options)
    scores = ssd.get.performance(cohort).groupby("model").head(1).set_index("model")
    ours, gain = scores.loc["bsnmani"], scores.loc["covariates"]
    others = scores["score"].reindex(["covariates", "mean_expression", "lasso", "elastic_net"])
    cells = [
        name,
        f"{ours.score:.2f} ({ours.low:.2f} to {ours.high:.2f})",
        *("" if np.isnan(score) else f"{score:.2f}" for score in others),
        f"{gain.gain:.2f} ({gain.gain_low:.2f} to {gain.gain_high:.2f})",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| Cohort | BSNMani | Covariates | Mean expression | Lasso | Elastic net | Gain over covariates |")
    print("|---" * 7 + "|")
    for builder in BUILDERS:
        report(f"SEA-AD, {builder}", brains(folder, builder), **DEMENTIA)
    as_published = {"variant": "published", "n_subnetworks": 4, "n_folds": "leave_one_out", "n_repeats": 1}
    report("SEA-AD, smoothie, as published", brains(folder, "smoothie"), **DEMENTIA, **as_published)
    for name, (cells, clinical, duration, event, covariates) in CELLS.items():
        cohort = ssd.pp.coexpression(ad.read_h5ad(folder / f"{cells}.h5ad"), subject_key="patient", library_key="image")
        ssd.pp.add_clinical(cohort, folder / f"{clinical}.csv", on="patient")
        report(name, cohort, duration=duration, event=event, covariates=covariates)


if __name__ == "__main__":
    main()
