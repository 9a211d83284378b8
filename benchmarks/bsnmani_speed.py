"""Effective samples a second, and the time and memory of fitting, predicting and cross-validating."""

import time
from collections.abc import Callable
from functools import partial

from common import peak_bytes, print_table, seconds

import scspatialde as ssd

SURVIVAL = {"duration": "months", "event": "died", "covariates": ["age", "sex"]}
#: Subjects, genes and subnetworks.
SAMPLED = [(253, 29, 2), (26, 140, 4)]
TIMED = [(250, 30, 3), (100, 1000, 4)]


def sampling(n_subjects: int, n_genes: int, n_subnetworks: int) -> dict[str, float]:
    """Return the median effective sample size of U for each CPU second of the whole call, on one thread."""
    cohort, found = ssd.datasets.network_cohort(n_subjects=n_subjects, n_genes=n_genes, n_subnetworks=n_subnetworks), {}
    for sampler in ("gibbs", "hamiltonian"):
        cpu = seconds(partial(ssd.tl.bsnmani, cohort, outcome="score", sampler=sampler, n_jobs=1))[1]
        found[sampler] = ssd.get.subnetworks(cohort)["ess"].median() / cpu
    return found


def once(job: Callable[[], object], name: str) -> dict[str, float]:
    """Return wall time, and the peak memory of a second run."""
    started = time.perf_counter()
    job()
    return {f"{name} s": time.perf_counter() - started, f"{name} GB": peak_bytes(job) / 1e9}


def timing(n_subjects: int, n_genes: int, n_subnetworks: int) -> dict[str, float]:
    """Run the three tools with their defaults, on survival."""
    cohort = ssd.datasets.network_cohort(n_subjects=n_subjects, n_genes=n_genes, n_subnetworks=n_subnetworks)
    return (
        once(lambda: ssd.tl.bsnmani(cohort, **SURVIVAL), "bsnmani")
        | once(lambda: ssd.tl.predict(cohort, cohort), "predict")
        | once(lambda: ssd.tl.cross_validate(cohort, **SURVIVAL), "cross_validate")
    )


if __name__ == "__main__":
    for measure, sizes in [(sampling, SAMPLED), (timing, TIMED)]:
        print_table({str(size): [measure(*size)] for size in sizes}, "Subjects, genes, subnetworks")
