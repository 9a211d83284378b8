"""Degenerate input gives sound numbers, a status or one of our refusals. Run these with bounds checking too."""

import traceback
from contextlib import contextmanager

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from analyses import SHORT_CHAINS
from helpers import degman, run
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import scspatialde as ssd

#: Raise it for a deeper search.
EXAMPLES = 4
some = settings(max_examples=EXAMPLES, phases=[Phase.generate])
seeds = st.integers(0, 2**32)


@contextmanager
def or_refusal():
    """Let pass a ValueError that a ``raise`` of this package made, and none from inside a library or a kernel."""
    try:
        yield
    except ValueError as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if "scspatialde" not in last.filename or not last.line.startswith("raise"):
            raise


def odd_counts(rng, n_cells):
    """A few genes, each degenerate in its own way. No gene depends on any label."""
    kinds = [
        lambda: np.zeros(n_cells),
        lambda: np.full(n_cells, rng.choice([1, 7, 10**9])),
        lambda: rng.random(n_cells) < rng.choice([0.02, 0.5, 0.99]),
        lambda: rng.poisson(1, n_cells) + rng.choice([10**6, 10**12 - 99]) * (rng.permutation(n_cells) == 0),
        lambda: rng.poisson(10.0 ** rng.integers(-1, 10), n_cells),
        lambda: np.minimum(rng.lognormal(0, 5, n_cells), 1e11).round(),
        lambda: rng.poisson(3, n_cells),
    ]
    chosen = rng.choice(len(kinds), rng.integers(1, 4), replace=False)
    return np.column_stack([kinds[kind]() for kind in rng.choice(chosen, rng.choice([1, 2, 6, 12]))]).astype(float)


def odd_study(seed, intensities=False):
    rng = np.random.default_rng(seed)
    n_subjects = rng.choice([2, 3, 4, 6])
    section = np.repeat(np.arange(2 * n_subjects), rng.choice([1, 10, 25, 60], 2 * n_subjects, p=[0.1, 0.1, 0.4, 0.4]))
    n_cells, subject = len(section), section // 2
    values = odd_counts(rng, n_cells)
    if intensities:
        values *= rng.lognormal(0, rng.choice([0, 1e-9, 1, 10]), values.shape) * rng.choice([1e-25, 1e-9, 1, 1e9])
    obs = {
        "subject": subject,
        "section": section,
        "condition": np.where(subject % 2, "treated", "control"),
        "day": section % 2,
        "kind": rng.choice(["a", "b", "rare"], n_cells, p=[0.6, 0.39, 0.01]),
        "area": rng.lognormal(0, rng.choice([0, 1, 10]), n_cells),
    }
    xy = rng.integers(rng.choice([1, 3, 1000]), size=(n_cells, 2)) * [1, rng.integers(2)]
    return ad.AnnData(values, pd.DataFrame(obs, index=np.arange(n_cells).astype(str)), obsm={"spatial": xy})


def assert_sound(table):
    tested = table["status"].isin(["ok", "unreplicated"])
    assert (table["pval"].notna() == tested).all()
    # Nothing here depends on the condition.
    assert table.loc[tested, ["pval", "padj"]].stack().between(1e-6, 1).all()
    single = tested & ~table["contrast"].str.startswith("any change")
    assert np.isfinite(table.loc[single, "log2fc"]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"time_key": "day"},
        {"covariates": ["area", "kind"]},
        {"split_by": "kind", "by_region": True},
        {"by_region": "kind"},
        {"family": "lognormal"},
        {"family": "lognormal", "split_by": "kind", "covariates": ["area"]},
    ],
    ids=str,
)
@some
@given(seeds)
def test_spatialdenet_and_what_follows_it(options, seed):
    adata = odd_study(seed, "family" in options)
    with or_refusal():
        assert_sound(run(adata, **options))
        if "spatialdenet_regions" in adata.uns:
            assert_sound(ssd.get.de_results(adata, "spatialdenet_regions"))
        ssd.tl.contrast(adata, log2fc_threshold=0.5)
        assert_sound(ssd.get.de_results(adata, "contrast"))
        ssd.tl.audit(adata, n_relabellings=1)
        assert ssd.get.audit(adata)["false_positive_rate"].between(0, 1).all()


@pytest.mark.parametrize("subject_key", [None, "subject"])
@some
@given(seeds)
@example(36)  # Most genes have one huge count, which must not set the groups' depths.
@example(2562)
def test_degman(subject_key, seed):
    with or_refusal():
        assert_sound(degman(odd_study(seed), subject_key=subject_key, split_by="kind"))


@pytest.mark.parametrize(
    "options",
    [
        {"min_neighbors": 1},
        {"min_neighbors": 1, "grid": True},
        {"method": "wgcna", "correlation": "bicor", "output": "tom"},
        {"method": "wgcna", "normalize": "none", "output": "fisher"},
        {"method": "hdwgcna", "metacell_size": 3},
        {"method": "hdwgcna", "metacell_size": 3, "metacell_space": "pca"},
        {"method": "spacex"},
    ],
    ids=str,
)
@some
@given(seeds, st.booleans())
def test_builders(options, seed, intensities):
    adata = odd_study(seed, intensities and options.get("method") != "spacex")
    with or_refusal():
        cohort = ssd.pp.coexpression(adata, subject_key="subject", library_key="section", min_cells=2, **options)
        assert np.isfinite(cohort.obsm["network"]).all()
        assert np.isfinite(cohort.X).all()
        assert "output" in options or np.abs(cohort.obsm["network"]).max() <= 1 + 1e-6


def odd_cohort(seed, kind):
    rng = np.random.default_rng(seed)
    n_subjects, n_genes = rng.choice([3, 10, 16]), rng.choice([3, 4, 8])
    noise, each = rng.normal(size=(n_subjects, n_genes, n_genes)), rng.normal(size=(n_subjects, 1, 1))
    networks = {
        "one edge": each * (np.arange(n_genes**2) == 1).reshape(n_genes, n_genes),
        "rank one": each * np.ones((n_genes, n_genes)),
        "nearly equal": noise[0] + 1e-12 * noise,
        "mostly empty": noise * (np.arange(n_subjects) < 2)[:, None, None],
        "one huge": noise * np.where(np.arange(n_subjects) == 0, 1e9, 1)[:, None, None],
        "odd unit": noise * rng.choice([1e-29, 1e29]),
    }[kind]
    cohort = ssd.pp.cohort_from_networks(
        networks + networks.transpose(0, 2, 1), subjects=range(n_subjects), genes=range(n_genes)
    )
    cohort.obs["case"] = np.arange(n_subjects) % 2
    cohort.obs["score"] = rng.normal(size=n_subjects) * rng.choice([1e-12, 1, 1e12])
    cohort.obs["months"] = rng.integers(1, rng.choice([2, 3, 100]), n_subjects)
    return cohort, [{"outcome": "case"}, {"outcome": "score"}, {"duration": "months", "event": "case"}][rng.integers(3)]


@pytest.mark.parametrize("kind", ["one edge", "rank one", "nearly equal", "mostly empty", "one huge", "odd unit"])
@settings(some, max_examples=EXAMPLES // 2)
@given(seeds, st.booleans())
def test_cohort_tools(kind, seed, center):
    cohort, outcome = odd_cohort(seed, kind)
    with or_refusal():
        ssd.tl.bsnmani(cohort, **outcome, **SHORT_CHAINS, center=center)
        assert np.isfinite(ssd.get.coefficients(cohort)[["estimate", "low", "high"]]).all(axis=None)
        ssd.tl.predict(cohort, cohort)
        assert np.isfinite(cohort.obsm["predict"]).all(axis=None)
        ssd.tl.modules(cohort)
        assert np.isfinite(cohort.varm["modules"]["membership"]).all()
    with or_refusal():
        ssd.tl.cross_validate(cohort, **outcome, n_folds=2, center=center, baselines=["lasso"])
        assert np.isfinite(cohort.obsm["cross_validate"]).all(axis=None)
