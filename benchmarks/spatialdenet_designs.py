"""Power and error rates for each kind of design, beside pseudobulk edgeR with the same design."""

import argparse
from collections.abc import Iterator
from functools import partial

import design_studies as studies
import numpy as np
import pandas as pd
from anndata import AnnData
from common import degman, print_table, score
from formulaic import model_matrix
from peers import edger
from scipy import stats
from tqdm import tqdm

import scspatialde as ssd

Rows = Iterator[tuple[str, dict[str, float]]]


def fit(adata: AnnData, condition_key: str = "condition", **options: object) -> pd.DataFrame:
    """Run SpatialDENet with the simulators' column names."""
    labels = {"reference": "control", "subject_key": "subject", "library_key": "section"}
    ssd.tl.spatialdenet(adata, condition_key, **labels | options)
    return ssd.get.de_results(adata).set_index("gene")


def peer(adata: AnnData, full: str, reduced: str, by: tuple = ("subject", "condition")) -> pd.Series:
    """Return edgeR's p-values for what the ``full`` formula adds to the ``reduced`` one."""
    members = list(adata.obs.groupby(list(by), observed=True).indices.values())
    samples = adata.obs.iloc[[cells[0] for cells in members]].apply(
        lambda x: x.astype(str) if x.dtype == "category" else x
    )
    counts = adata.layers.get("counts", adata.X)
    sums = np.column_stack([np.asarray(counts[cells].sum(axis=0)).ravel() for cells in members])
    design, sizes = np.empty((len(samples), 0)), []
    for formula in (reduced, full):
        for column in model_matrix(formula, samples).to_numpy(dtype=float).T:
            if np.linalg.matrix_rank(wider := np.column_stack([design, column])) == wider.shape[1]:
                design = wider
        sizes.append(design.shape[1])
    return pd.Series(edger(sums, design, sizes[1] - sizes[0]), adata.var_names)


def scores(pval: pd.Series, log2fc: np.ndarray, peer_pval: pd.Series | None = None) -> dict[str, float]:
    """Score ours and the peer's p-values."""
    truth = pd.DataFrame({"is_de": np.asarray(log2fc) != 0}, pval.index)
    return score(pval, truth) | ({} if peer_pval is None else score(peer_pval, truth, "peer "))


def covariates(rng: np.random.Generator, n: int) -> Rows:
    """Covariates of subjects and of cells, and a continuous condition."""
    names = ["batch", "age"] if n > 3 else ["batch"]
    for label, tool in [
        ("Batch and age", fit),
        ("The same in single cells, DEGman", partial(degman, subject_key="subject")),
    ]:
        adata, truth = studies.with_batches(rng, n, spatial=tool is fit)
        other = peer(adata, " + ".join([*names, "condition"]), " + ".join(names))
        yield label, scores(tool(adata, covariates=names)["pval"], truth, other)
    adata, truth = studies.with_cell_covariates(rng, n)
    other = peer(adata, "condition", "1")
    yield "Cell type and area", scores(fit(adata, covariates=["type", "area"])["pval"], truth, other)
    adata, truth = studies.with_doses(rng, n)
    yield "Dose", scores(fit(adata, "dose", reference=None)["pval"], truth, peer(adata, "dose", "1"))


def contrasts(rng: np.random.Generator, n: int) -> Rows:
    """Test an interaction from the stored fit, and a threshold with unchanged genes right on it."""
    adata, truth = studies.factorial(rng, n)
    fit(adata, design="~ genotype * condition")
    ssd.tl.contrast(adata, "condition:genotype")
    other = peer(adata, "genotype * condition", "genotype + condition")
    yield "Interaction", scores(ssd.get.de_results(adata, "contrast").set_index("gene")["pval"], truth, other)

    adata = studies.unchanged(rng, n)
    size = rng.choice([0, 0.5, 1.5], adata.n_vars, p=[0.6, 0.3, 0.1])
    truth = studies.thin(adata, rng, studies.treated(adata), size * rng.choice([-1, 1], adata.n_vars))
    table = fit(adata, log2fc_threshold=0.5)
    errors = [np.sqrt(((table[name] - truth) ** 2).mean()) for name in ("log2fc", "log2fc_shrunk")]
    yield (
        "Threshold of 0.5",
        scores(table["pval"], size > 1) | {"null p<0.05": (table["pval"][size == 0.5] < 0.05).mean()},
    )
    yield "*Error of shrunken over plain fold changes", {"value": errors[1] / errors[0]}


def pairing(rng: np.random.Generator, n: int) -> Rows:
    """Missing visits, with the pairing used and ignored; and conditions inside a section."""
    adata, truth = studies.with_missing_visits(rng, n)
    other = peer(adata, "subject + condition", "subject")
    yield "Paired, two visits missing", scores(fit(adata)["pval"], truth, other)
    yield "The same, pairing ignored", scores(fit(adata, subject_key="section")["pval"], truth)
    adata, truth = studies.annotated(rng, n)
    yield "Conditions inside sections", scores(fit(adata)["pval"], truth, peer(adata, "subject + condition", "subject"))


def time(rng: np.random.Generator, n: int) -> Rows:
    """Four visits, of subjects that keep their level or drift apart."""
    for drift, name in [(0, "Time"), (3, "Time, with drift")]:
        adata = ssd.datasets.time_course(n_subjects=n, days=(0, 2, 4, 8), n_cells=400, drift=drift, rng=rng)
        table, truth, by = fit(adata, time_key="day"), adata.var["log2fc"], ("subject", "day")
        full = "subject + condition * C(day)"
        for label, contrast, changed, other in [
            (
                "first day",
                "treated vs control at day=0",
                0 * truth,
                peer(adata[adata.obs["day"] == 0], "condition", "1"),
            ),
            ("last day", "treated vs control at day=8", truth, peer(adata[adata.obs["day"] == 8], "condition", "1")),
            ("condition by time", "treated vs control by day", truth, peer(adata, full, "subject + C(day)", by)),
            (
                "slopes",
                "treated vs control per day",
                truth,
                peer(adata, "subject + C(day) + condition:day", "subject + C(day)", by),
            ),
            (
                "any change",
                "any change with day",
                truth.abs() + adata.var["time_log2fc"].abs(),
                peer(adata, full, "subject", by),
            ),
        ]:
            yield f"{name}: {label}", scores(table.loc[table["contrast"] == contrast, "pval"], changed, other)


def cell_types(rng: np.random.Generator, n: int) -> Rows:
    """Eight types, scored together; then an expanding type whose counts leak."""
    adata = ssd.datasets.cell_type_study(n_subjects=n, n_types=8, n_genes=300, rng=rng)
    table, truth = fit(adata, split_by="cell_type").reset_index(), adata.varm["true_log2fc"]
    other = pd.concat(
        [peer(adata[adata.obs["cell_type"] == name], "condition", "1") for name in truth], ignore_index=True
    )
    yield "Eight cell types", scores(table["pval"], truth.T.to_numpy().ravel(), other)

    adata = ssd.datasets.cell_type_study(n_subjects=n, expansion=4, leak=0.15, rng=rng)
    table = fit(adata, split_by="cell_type")
    table["changes"] = adata.varm["true_log2fc"].T.to_numpy().ravel() != 0
    hits = table[(table["padj"] < 0.05) & (table["split"] != "type4")]
    leaked = ~hits["changes"] & (adata.var["marker_of"] == "type4")[hits.index]
    yield "*Spillover hits flagged", {"value": hits.loc[leaked, "spillover"].mean()}
    yield "*True hits flagged as spillover", {"value": hits.loc[hits["changes"], "spillover"].mean()}


def regions(rng: np.random.Generator, n: int) -> Rows:
    """Find a change in one small region, by labels and by communities."""
    adata, everywhere, local = studies.with_a_local_change(rng, n)
    other = peer(adata, "condition", "1")
    for by_region, name in [("region", "Labelled regions"), (True, "Communities")]:
        table = fit(adata, by_region=by_region)
        only_local = everywhere == 0
        found = scores(table["any_region_pval"][only_local], local[only_local], other[only_local])
        yield f"{name}: a change in a small one", found
        yield f"{name}: effects differ", scores(table["regions_differ_pval"], local)
    adata = ssd.datasets.tissue_study(n_subjects=n, n_cells=1000, region_imbalance=1, rng=rng)
    table, truth = fit(adata, by_region=True), adata.var["log2fc"]
    yield (
        "Communities, unequal arms: any change",
        scores(table["any_region_pval"], truth, peer(adata, "condition", "1")),
    )
    yield "Communities, unequal arms: effects differ", scores(table["regions_differ_pval"], 0 * truth)
    for _ in range(10):  # A study has few regions.
        fit(adata := studies.unchanged(rng, n, n_genes=10, n_cells=200), by_region="region")
        yield (
            "*Unchanged shares of regions with p<0.05",
            {"value": (ssd.get.region_shares(adata)["pval"] < 0.05).mean()},
        )


def causes(rng: np.random.Generator, n: int) -> Rows:
    """Check the label of each hit, and the share of the region behind it."""
    adata, truth = studies.with_causes(rng, n)
    table = fit(adata, by_region="lesion")
    hits = table["cause"].notna() & (truth != "")
    right = table["cause"].astype(str)[hits] == truth[hits]
    yield "*Right labels of hits with a planted cause", {"value": right.mean()}
    for cause, share in right.groupby(truth[hits]).mean().items():
        yield f"*Right labels of those with `{cause}`", {"value": share}
    yield "*Changed shares of regions found", {"value": ssd.get.region_shares(adata)["padj"].max() < 0.05}


def intensities(rng: np.random.Generator, n: int) -> Rows:
    """Compare with a t-test of the subjects' log means, each relative to the median marker, or with edgeR."""
    for zeros, name in [(False, "Intensities"), (True, "Intensities with zeros")]:
        for _ in range(4):  # A panel has few genes.
            adata, truth = studies.intensities(rng, n, zeros)
            logs = np.log(adata.to_df().groupby(adata.obs["subject"], observed=True).mean())
            logs = logs.sub((logs - logs.mean()).median(axis=1), axis=0)
            other = pd.Series(stats.ttest_ind(logs[:n], logs[n:]).pvalue, adata.var_names)
            yield name, scores(fit(adata, family="lognormal")["pval"], truth, other)
    adata, truth = studies.normalised(rng, n)
    yield "Normalised counts", scores(fit(adata, family="lognormal")["pval"], truth, peer(adata, "condition", "1"))


def audits(rng: np.random.Generator, n: int) -> Rows:
    """Set the audit's figures beside the power for effects that are planted in the cells and fitted afresh."""
    adata = studies.unchanged(rng, n, subject_sd=0.25)
    real = adata.copy()
    studies.thin(adata, rng, studies.treated(adata), studies.effects(rng, adata.n_vars))
    fit(adata)
    ssd.tl.audit(adata, log2fc=[0.75], rng=rng)
    power, null = ssd.get.audit(adata, "power").iloc[0], ssd.get.audit(adata)["false_positive_rate"].mean()
    yield "Audit, effects of 0.75", {"power": power["power"], "FDR": power["fdr"], "null p<0.05": null}
    truth = studies.thin(real, rng, studies.treated(real), studies.effects(rng, real.n_vars, 0.1, (0.75, 0.75)))
    yield "The same effects, fitted afresh", scores(fit(real)["pval"], truth)


PARTS = [covariates, contrasts, pairing, time, cell_types, regions, causes, intensities, audits]


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[part.__name__ for part in PARTS])
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--subjects", type=int, nargs="+", default=[3, 8])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for n in arguments.subjects:
        rows = {}
        for index, part in enumerate(PARTS):
            for run in tqdm(
                range(arguments.runs if part.__name__ in arguments.parts else 0), part.__name__, leave=False
            ):
                for name, row in part(np.random.default_rng([arguments.seed, n, index, run]), n):
                    rows.setdefault(name, []).append(row)
        # Rows that start with a star are single figures.
        for starred in (False, True):
            if chosen := {name.lstrip("*"): runs for name, runs in rows.items() if name.startswith("*") == starred}:
                print_table(chosen, f"{n} subjects an arm")


if __name__ == "__main__":
    main()
