"""How often BSNMani's intervals and its log-rank test claim a link, when outcomes are random."""

import argparse

import numpy as np
from anndata import AnnData
from common import print_table

import scspatialde as ssd

SIZES = (30, 100)
OUTCOMES = {
    "continuous": {"outcome": "score"},
    "binary": {"outcome": "relapse"},
    "survival": {"duration": "months", "event": "died"},
}


def claims(cohort: AnnData, outcome: dict[str, str], rng: np.random.Generator) -> dict[str, float]:
    """Shuffle the outcomes, and return the share of each kind of claim that is made."""
    columns = list(outcome.values())
    cohort.obs[columns] = cohort.obs[columns].iloc[rng.permutation(cohort.n_obs)].set_axis(cohort.obs_names)
    ssd.tl.bsnmani(cohort, covariates="age", n_chains=2, n_draws=200, n_resamples=20, rng=rng, **outcome)
    slopes = ssd.get.coefficients(cohort).query("term.str.startswith('subnetwork')")
    ssd.tl.cross_validate(cohort, covariates="age", baselines="covariates", rng=rng, **outcome)
    ours, baseline = ssd.get.performance(cohort).groupby("model").first().itertuples()
    found = {
        "coefficient excludes 0": (slopes["low"] * slopes["high"] > 0).mean(),
        "score above chance": ours.low > (0 if ours.metric == "r2" else 0.5),
        "gain above 0": baseline.gain_low > 0,
    }
    if "duration" in outcome:
        test = cohort.uns["cross_validate"]["log_rank"]
        found |= {"log-rank p<0.05": test["pval"] < 0.05, "chi-square>3.84": test["chi_square"] > 3.84}
    return {name: float(value) for name, value in found.items()}


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    rng, rows = np.random.default_rng(arguments.seed), {}
    for size in SIZES:
        cells = ssd.datasets.patient_cohort(n_patients=size, rng=rng)
        cohort = ssd.pp.coexpression(cells, subject_key="patient", library_key="section")
        for kind, outcome in OUTCOMES.items():
            rows[f"{size} patients, {kind}"] = [claims(cohort, outcome, rng) for _ in range(arguments.runs)]
    print_table(rows, "Cohort")


if __name__ == "__main__":
    main()
