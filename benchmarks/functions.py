"""Every public function, on a small and a large input. Plots are rendered as PNG."""

import io
from collections.abc import Callable
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import peers
from anndata import AnnData
from inputs import Study
from measure import MB, Table, best
from options import Options
from tools import ARMS, SECTIONS

import scspatialde as ssd


class Size(NamedTuple):
    """The inputs' sizes. ``effort`` multiplies the cells or subjects of the simulators' defaults."""

    tissue: Study
    markers: Study
    n_patients: int
    n_network_genes: int
    n_sets: int
    effort: int


SIZES = {
    "small": Size(Study(8, 8000, 200, 0.2), Study(10, 10_000, 30, 0.6), 60, 30, 100, 1),
    "large": Size(Study(8, 400_000, 1000, 0.1), Study(40, 200_000, 100, 0.4), 250, 100, 2000, 5),
}


class Inputs:
    """Each is made when a case first needs it. Results gather in ``tissue``, ``course`` and ``cohort``."""

    def __init__(self, size: Size, seed: int) -> None:
        self.size, self.seed, self.done = size, seed, set()

    @cached_property
    def tissue(self) -> AnnData:
        """Sections of two arms."""
        return self.size.tissue.in_memory(self.seed)

    @property
    def new_tissue(self) -> AnnData:
        """The same, without results."""
        old = self.tissue
        return AnnData(old.X, obs=old.obs.copy(), var=old.var.copy(), obsm={"spatial": old.obsm["spatial"]})

    @cached_property
    def few_cells(self) -> AnnData:
        """150 cells with four times the tissue's genes, where DEGman permutes."""
        return ssd.datasets.degman_paper(n_genes=4 * self.size.tissue.n_genes, rng=self.seed)

    @cached_property
    def course(self) -> AnnData:
        """8 subjects at 4 visits, with a quarter of the tissue's cells and half of its genes."""
        _, n_cells, n_genes, _ = self.size.tissue
        return ssd.datasets.time_course(days=(0, 2, 4, 8), n_cells=n_cells // 128, n_genes=n_genes // 2, rng=self.seed)

    @cached_property
    def markers(self) -> AnnData:
        """Patients' cells."""
        return self.size.markers.in_memory(self.seed)

    @cached_property
    def cohort(self) -> AnnData:
        """Patients' networks and outcomes."""
        size = self.size
        return ssd.datasets.network_cohort(n_subjects=size.n_patients, n_genes=size.n_network_genes, rng=self.seed)

    @cached_property
    def networks(self) -> dict[str, object]:
        """The cohort as an array."""
        cohort = self.cohort
        return {"networks": ssd.get.networks(cohort), "subjects": cohort.obs_names, "genes": cohort.var_names}

    @cached_property
    def clinical(self) -> pd.DataFrame:
        """A table of 50 variables."""
        values = np.random.default_rng(self.seed).normal(size=(self.cohort.n_obs, 50))
        return pd.DataFrame(values).add_prefix("variable").assign(patient=self.cohort.obs_names)

    @cached_property
    def gene_sets(self) -> dict[str, pd.Index]:
        """Sets of 10 genes up to a quarter of all. A tenth of the sets are rich in genes that rise."""
        var, rng = self.tissue.var, np.random.default_rng(self.seed)
        return {
            f"set{number}": var.sample(
                size, weights=1 + 50 * (number % 10 == 0) * (var["log2fc"] > 0), random_state=rng
            ).index
            for number, size in enumerate(np.geomspace(10, len(var) / 4, self.size.n_sets).astype(int))
        }


class Case(NamedTuple):
    """A call, on one of the `Inputs`. ``needs`` names the cases whose results it reads."""

    data: str | None
    arguments: dict[str, object] | Callable[[Inputs], dict[str, object]] = {}  # noqa: RUF012
    needs: tuple[str, ...] = ()
    rivals: tuple[peers.Peer, ...] = ()


def simulator(argument: str, default: int) -> Case:
    """Scale one of a simulator's sizes."""
    return Case(None, lambda inputs: {argument: default * inputs.size.effort, "rng": inputs.seed})


def after(data: str, *needs: str) -> Callable[..., Case]:
    """Return a maker of cases that read stored results."""
    return lambda **arguments: Case(data, arguments, needs)


FIT, PATIENTS, GENE = ARMS | SECTIONS, {"subject_key": "subject"} | SECTIONS, {"gene": "gene0"}
SURVIVAL = {"duration": "months", "event": "died", "covariates": ["age"]}
fitted, audited = after("tissue", "tl.spatialdenet"), after("tissue", "tl.audit")
enriched, tested = after("tissue", "tl.enrich"), after("tissue", "tl.degman")
visited, sampled = after("course", "tl.spatialdenet, four visits"), after("cohort", "tl.bsnmani")
grouped, validated = after("cohort", "tl.modules"), after("cohort", "tl.cross_validate")

#: A name is the function's, and after a comma what sets the case apart.
CASES = {
    "pp.tissue_network": Case("new_tissue", SECTIONS),
    "tl.spatialdenet": Case("tissue", FIT, rivals=(peers.NEBULA, peers.EDGER, peers.DESEQ)),
    "tl.spatialdenet, published": Case("new_tissue", FIT | {"variant": "published"}),
    "tl.spatialdenet, a covariate of subjects": Case("new_tissue", FIT | {"covariates": "batch"}),
    "tl.spatialdenet, a covariate of cells": Case("new_tissue", FIT | {"covariates": "area"}),
    "tl.spatialdenet, 20 cell types": Case("new_tissue", FIT | {"split_by": "cell_type"}),
    "tl.spatialdenet, intensities": Case("new_tissue", FIT | {"family": "lognormal"}),
    "tl.spatialdenet, communities": Case("tissue", FIT | {"by_region": True, "key_added": "communities"}),
    "tl.spatialdenet, four visits": Case("course", FIT | {"time_key": "day"}),
    "tl.contrast": fitted(log2fc_threshold=0.5),
    "tl.contrast, two of four visits": visited(term="day", compared=8, reference=0),
    "tl.audit": fitted(),
    "tl.enrich": Case("tissue", lambda inputs: {"gene_sets": inputs.gene_sets}, ("tl.spatialdenet",)),
    "tl.degman": Case("tissue", ARMS, rivals=(peers.EDGER, peers.DESEQ)),
    "tl.degman, cells as replicates": Case("new_tissue", ARMS | {"subject_key": None}, rivals=(peers.WILCOXON,)),
    "tl.degman, 150 cells": Case("few_cells", ARMS | {"subject_key": None}, rivals=(peers.WILCOXON,)),
    "tl.degman, 150 cells, published": Case("few_cells", ARMS | {"subject_key": None, "variant": "published"}),
    "pp.coexpression": Case("markers", PATIENTS, rivals=(peers.SMOOTHIE,)),
    "pp.coexpression, grid": Case("markers", PATIENTS | {"grid": True}),
    "pp.coexpression, WGCNA": Case("markers", PATIENTS | {"method": "wgcna"}),
    "pp.coexpression, hdWGCNA": Case("markers", PATIENTS | {"method": "hdwgcna"}),
    "pp.coexpression, SpaceX": Case("markers", PATIENTS | {"method": "spacex"}),
    "pp.cohort_from_networks": Case(None, attrgetter("networks")),
    "pp.add_clinical": Case("cohort", lambda inputs: {"table": inputs.clinical, "on": "patient", "overwrite": True}),
    "tl.bsnmani": Case("cohort", SURVIVAL),
    "tl.predict": Case("cohort", lambda inputs: {"fitted": inputs.cohort}, ("tl.bsnmani",)),
    "tl.cross_validate": Case("cohort", SURVIVAL),
    "tl.modules": sampled(),
    "get.audit": audited(),
    "get.coefficients": sampled(),
    "get.de_results": fitted(),
    "get.de_scores": fitted(),
    "get.distribution": tested(**GENE),
    "get.enrichment": enriched(),
    "get.field": fitted(genes="gene0", per_cell=True),
    "get.modules": grouped(),
    "get.networks": Case("cohort"),
    "get.performance": validated(),
    "get.rank_genes_groups": fitted(),
    "get.region_shares": Case("tissue", {"key": "communities"}, ("tl.spatialdenet, communities",)),
    "get.subject_expression": fitted(**GENE),
    "get.subnetworks": sampled(),
    "pl.audit": audited(),
    "pl.coefficients": sampled(),
    "pl.distribution": tested(**GENE),
    "pl.enrichment": enriched(),
    "pl.gene": fitted(**GENE),
    "pl.heatmap": fitted(),
    "pl.heatmap, by cell": fitted(by="cell"),
    "pl.kaplan_meier": validated(),
    "pl.loadings": sampled(),
    "pl.network": grouped(),
    "pl.pathway_network": enriched(),
    "pl.performance": validated(),
    "pl.subnetwork": grouped(),
    "pl.tissue_network": fitted(color="gene0"),
    "pl.trace": sampled(),
    "pl.trajectory": visited(**GENE),
    "pl.volcano": fitted(),
    "datasets.cell_study": simulator("n_cells", 200),
    "datasets.cell_type_study": simulator("n_cells", 3000),
    "datasets.degman_paper": simulator("n_cells", 75),
    "datasets.network_cohort": simulator("n_subjects", 100),
    "datasets.patient_cohort": simulator("n_patients", 80),
    "datasets.spatialdenet_paper": simulator("n_cells", 100),
    "datasets.time_course": simulator("n_cells", 1000),
    "datasets.tissue_study": simulator("n_cells", 2000),
}


def job_of(name: str, inputs: Inputs) -> Callable[[], None]:
    """Make a case's input, run what it needs, and return the call to time."""
    case, function = CASES[name], attrgetter(name.split(",")[0])(ssd)
    for need in case.needs:
        if need not in inputs.done:
            job_of(need, inputs)()
    data = [getattr(inputs, case.data)] if case.data else []
    call = partial(function, *data, **(case.arguments(inputs) if callable(case.arguments) else case.arguments))

    def job() -> None:
        if function is ssd.tl.spatialdenet and "key_added" not in call.keywords:
            data[0].uns.pop("tissue_network", None)  # Or a repeat would reuse it.
        if name.startswith("pl."):
            call(show=False).get_figure(root=True).savefig(io.BytesIO(), format="png", dpi=200)
            plt.close("all")
        else:
            call()
        inputs.done.add(name)

    return job


def run(options: Options) -> None:
    """Print the table of all cases, and then that of the peers. An untimed call on the small input compiles."""
    sizes = {label: Inputs(SIZES[label], options.seed) for label in (["small"] if options.quick else SIZES)}
    columns = [f"{label.capitalize()}, {unit}" for label in sizes for unit in ("s", "MB")]
    table, compared = Table("functions", "Function", *columns), []
    for name, case in CASES.items():
        if not options.wants(name):
            continue
        job_of(name, sizes["small"])()
        function, comma, note = name.partition(",")
        row, costs = (
            f"`{function}`{comma}{note}",
            {label: best(job_of(name, inputs)) for label, inputs in sizes.items()},
        )
        table.add(row, *(cell for cost in costs.values() for cell in (cost.wall, round(cost.added / MB))))
        compared += [(row, case, label, cost) for label, cost in costs.items() if case.rivals]

    table = Table("peers", "Function", "Input", "CPU s", *peers.COLUMNS)
    for row, case, label, cost in compared:
        table.add_beside([row, label, cost.cpu], peers.beside(cost, case.rivals, getattr(sizes[label], case.data)))
