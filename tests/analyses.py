"""A small study and a small cohort, and every way to analyse them, for tests that hold for all tools."""

from functools import cache, partial

import numpy as np
import pandas as pd
from helpers import by_subject, degman, run

import scspatialde as ssd

SURVIVAL = {"duration": "months", "event": "died", "covariates": ["age"]}
SHORT_CHAINS = {"n_chains": 2, "n_draws": 100, "n_resamples": 0}


def small_study(n_cells=60, n_genes=20):
    """Three subjects in each arm, seen on two days, with two kinds of cell and two zones."""
    adata = ssd.datasets.time_course(n_subjects=3, days=[0, 7], n_cells=n_cells, n_genes=n_genes, de_fraction=0.25)
    rng, x = np.random.default_rng(0), adata.obsm["spatial"][:, 0]
    adata.obs["kind"] = pd.Categorical(rng.choice(["B", "T"], adata.n_obs))
    adata.obs["zone"] = pd.Categorical(np.where(x < np.median(x), "inner", "outer"))
    adata.obs["age"] = by_subject(adata, [31.0, 45.0, 52.0, 38.0, 60.0, 41.0])
    adata.obs["area"] = rng.lognormal(0, 0.3, adata.n_obs)
    return adata


def in_regions(adata, by_region, **options):
    run(adata, by_region=by_region, **options)
    return pd.concat([ssd.get.de_results(adata, key) for key in ("spatialdenet", "spatialdenet_regions")]).set_index(
        "gene"
    )


def contrast(adata, **options):
    run(adata, time_key="day", **options)
    ssd.tl.contrast(adata, at={"day": 7}, design="~ day * condition", n_jobs=options.get("n_jobs"))
    return ssd.get.de_results(adata, "contrast").set_index("gene")


#: Each takes the study and further options, and returns a table of results by gene.
SPATIAL = {
    "covariates": partial(run, covariates=["age", "kind", "area"]),
    "time": partial(run, time_key="day"),
    "splits": partial(run, split_by="kind"),
    "regions": partial(in_regions, by_region="zone"),
    "communities": partial(in_regions, by_region=True),
    "lognormal": partial(run, family="lognormal"),
    "contrast": contrast,
}
DEGMAN = {
    "degman of cells": degman,
    "degman of subjects": partial(degman, subject_key="subject", covariates=["age"], split_by="kind"),
}
ANALYSES = SPATIAL | DEGMAN


@cache
def expected(name):
    """The results on the unchanged study. Do not write to them."""
    return ANALYSES[name](small_study(), n_jobs=1)


def assert_same_tests(table, expected, tolerance=1e-4):
    """Compare two tables of several splits and contrasts, whatever the order of their rows."""
    table, expected = (
        each.reset_index().astype({"split": str, "contrast": str}).set_index(["split", "contrast", "gene"]).sort_index()
        for each in (table, expected)
    )
    assert table.index.equals(expected.index)
    assert table["status"].tolist() == expected["status"].tolist()
    assert expected["pval"].notna().any()
    np.testing.assert_allclose(table["log2fc"], expected["log2fc"], atol=tolerance)
    for name in expected.filter(regex="^(pval|any_region_pval|regions_differ_pval)$"):
        np.testing.assert_allclose(
            np.log(table[name]), np.log(expected[name]), rtol=10 * tolerance, atol=10 * tolerance
        )


def gene_sets(adata):
    genes = adata.var_names.sort_values()
    return {"NK/T $x$": genes[:5].tolist(), "α-cell": genes[3:].tolist()}  # noqa: RUF001


def analyse_study(adata):
    """Store each kind of result of a study."""
    run(adata, time_key="day", by_region="zone")
    ssd.tl.contrast(adata, at={"day": 7})
    ssd.tl.audit(adata, n_relabellings=2, log2fc=[2], fdr=0.5)
    degman(adata, subject_key="subject", split_by="kind")
    ssd.tl.enrich(adata, gene_sets(adata), fdr=0.5)
    return adata


def small_cohort():
    return ssd.datasets.network_cohort(n_subjects=30, n_genes=10, n_subnetworks=2)


def analyse_cohort(cohort, n_jobs=1):
    """Store each kind of result of a cohort."""
    ssd.tl.bsnmani(cohort, **SURVIVAL, **SHORT_CHAINS, n_subnetworks=2, n_jobs=n_jobs)
    ssd.tl.cross_validate(cohort, **SURVIVAL, n_subnetworks=2, n_folds=2, baselines=["covariates"], n_jobs=n_jobs)
    ssd.tl.modules(cohort, n_modules=3)
    ssd.tl.enrich(cohort, gene_sets(cohort), "modules")
    ssd.tl.predict(cohort, cohort)
    return cohort


@cache
def _analysed(kind):
    adata = small_study() if kind == "study" else small_cohort()
    if kind == "study":
        adata.obs["kind"] = adata.obs["kind"].cat.rename_categories(["NK/T", "CD4+ T"])
        adata.obs["zone"] = adata.obs["zone"].cat.rename_categories(["α-cell", "$x$"])  # noqa: RUF001
        adata.var_names = [f"HLA/{name}" for name in adata.var_names]
    return analyse_study(adata) if kind == "study" else analyse_cohort(adata)


def analysed(kind):
    """A copy of the "study", which has awkward labels, or of the "cohort", with each kind of result."""
    return _analysed(kind).copy()


def tables(adata, gene):
    """Every table that ``get`` makes of the stored results, by the key and the function."""
    found = {}
    for key, info in adata.uns.items():
        params = info.get("params", {})
        tool, get = params.get("tool"), ssd.get
        if tool in ("spatialdenet", "degman"):
            found[key, "de_results"] = get.de_results(adata, key)
        if tool == "degman":
            found[key, "distribution"] = get.distribution(adata, gene, key=key)
        if tool == "spatialdenet":
            found[key, "subject_expression"] = get.subject_expression(adata, gene, key=key)
        if f"{key}_field" in adata.varm:
            found[key, "field"] = get.field(adata, gene, key=key, split=info["samples"]["split"].iloc[0])
        if "region_shares" in info:
            found[key, "region_shares"] = get.region_shares(adata, key=key)
        if tool == "audit":
            found |= {
                (key, name): get.audit(adata, name, key=key) for name in ("false_positives", "power", "stability")
            }
        for name in READERS.get(tool, []):
            found[key, name] = getattr(get, name)(adata, key=key)
    return found


READERS = {
    "enrich": ["enrichment"],
    "bsnmani": ["coefficients", "subnetworks"],
    "cross_validate": ["performance"],
    "modules": ["modules"],
}
