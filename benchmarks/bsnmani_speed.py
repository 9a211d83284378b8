"""Effective samples a second, and the time and memory of fitting, predicting and cross-validating."""

import resource
import time
from collections.abc import Callable
from functools import partial

from common import print_table, seconds

import scspatialde as ssd

SURVIVAL = {"duration": "months", "event": "died", "covariates": ["age"]}
#: Subjects, genes and subnetworks.
SAMPLED = [(253, 29, 2), (26, 140, 4)]
#: Subjects and genes.
TIMED = [(250, 30), (100, 1000)]


def sampling(n_subjects: int, n_genes: int, n_subnetworks: int) -> dict[str, float]:
    """Return the median effective sample size of U for each CPU second of the whole call, on one thread."""
    cohort, found = ssd.datasets.network_cohort(n_subjects=n_subjects, n_genes=n_genes, n_subnetworks=n_subnetworks), {}
    for sampler in ("gibbs", "hamiltonian"):
        cpu = seconds(partial(ssd.tl.bsnmani, cohort, outcome="score", sampler=sampler, n_jobs=1))[1]
        found[sampler] = ssd.get.subnetworks(cohort)["ess"].median() / cpu
    return found


def once(job: Callable[[], object], name: str) -> dict[str, float]:
    """Return wall time, and the process's peak memory so far, input included, as Linux counts it."""
    started = time.perf_counter()
    job()
    return {
        f"{name} s": time.perf_counter() - started,
        f"{name} GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def timing(n_subjects: int, n_genes: int) -> dict[str, float]:
    """Run the three tools with their defaults, on survival and on networks built from cells."""
    cells = ssd.datasets.patient_cohort(n_patients=n_subjects, n_genes=n_genes, mean_count=1)
    cohort = ssd.pp.coexpression(cells, subject_key="patient", library_key="section")
    return (
        once(lambda: ssd.tl.bsnmani(cohort, **SURVIVAL), "bsnmani")
        | once(lambda: ssd.tl.predict(cohort, cohort), "predict")
        | once(lambda: ssd.tl.cross_validate(cohort, **SURVIVAL), "cross_validate")
    )


if __name__ == "__main__":
    for measure, sizes in [(sampling, SAMPLED), (timing, TIMED)]:
        print_table({str(size): [measure(*size)] for size in sizes}, "Size")
