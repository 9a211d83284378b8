"""BSNMani's two samplers, and a cohort with very many genes."""

from functools import partial

from measure import GB, Table, best, once
from options import Options
from threadpoolctl import threadpool_limits

import scspatialde as ssd

SURVIVAL = {"duration": "months", "event": "died", "covariates": ["age"]}
#: Subjects, genes and subnetworks.
SAMPLED = [(253, 29, 2), (26, 140, 4)]


def speed(size: tuple[int, int, int], sampler: str, seed: int) -> float:
    """Return the median effective sample size of U for each CPU second of the whole call, on one thread."""
    cohort = ssd.datasets.network_cohort(n_subjects=size[0], n_genes=size[1], n_subnetworks=size[2], rng=seed)
    fit = partial(ssd.tl.bsnmani, cohort, outcome="score", sampler=sampler, n_jobs=1)
    with threadpool_limits(1):
        fit(n_draws=100, n_resamples=0)
        cpu = best(fit).cpu
    return float(ssd.get.subnetworks(cohort)["ess"].median() / cpu)


def run(options: Options) -> None:
    """Print both tables."""
    if options.wants("efficiency"):
        table = Table("samplers", "Subjects, genes, subnetworks", "Gibbs", "Hamiltonian")
        for size in SAMPLED[:1] if options.quick else SAMPLED:
            table.add(str(size)[1:-1], *(speed(size, sampler, options.seed) for sampler in ("gibbs", "hamiltonian")))
    if options.wants("wide"):
        n_genes = 20 if options.quick else 1000
        table = Table("wide", f"100 subjects, {n_genes:,} genes", "Wall s", "Peak GB in all")
        cells = ssd.datasets.patient_cohort(n_patients=100, n_genes=n_genes, mean_count=1, rng=options.seed)
        cohort = ssd.pp.coexpression(cells, subject_key="patient", library_key="section")
        for tool in (ssd.tl.bsnmani, ssd.tl.cross_validate):
            cost = once(partial(tool, cohort, **SURVIVAL))
            table.add(f"`tl.{tool.__name__}`", cost.wall, cost.peak / GB)
