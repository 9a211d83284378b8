"""Distances, laws and p-values against slow, plain versions."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import degman, outside_file, two_groups
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from statsmodels.discrete.discrete_model import NegativeBinomial

import scspatialde as ssd
from scspatialde._core.degman import permutation
from scspatialde._core.degman.laws import Law
from scspatialde._core.degman.published import goodness_of_fit
from scspatialde._core.degman.statistic import blended_statistic, pool


def levels_of(counts):
    return np.rint(np.log2(counts + 1)).astype(int)


def relabelled_pvalue(counts, n_first):
    """Go through every way to choose the first group's cells."""
    level = levels_of(counts)
    pooled = pool(np.bincount(level), np.bincount(level, counts))
    n = len(pooled.cells)
    found = [
        blended_statistic(pooled, np.bincount(chosen, minlength=n), np.empty(n, int), np.empty(n), np.empty(n))
        for chosen in combinations(level, n_first)
    ]
    return np.mean(np.array(found) >= found[0] * (1 - 1e-9) - 1e-30)


@given(st.lists(st.sampled_from([0, 0, 1, 2, 3, 7, 20, 100]), min_size=2, max_size=9), st.integers(2, 5))
def test_pvalues_of_tiny_inputs_match_enumeration(drawn, n_first):
    counts = np.array([*drawn, 1, 4, 30])
    n_first = min(n_first, len(counts) - 2)
    row = degman(two_groups(counts[:n_first], counts[n_first:]), match_depth=False).iloc[0]
    assert row["pval_method"] == "exact"
    assert row["pval"] == pytest.approx(relabelled_pvalue(counts, n_first))


def test_a_gene_of_zeros_and_ones_gets_fishers_test():
    row = degman(two_groups([1] * 2 + [0] * 18, [1] * 11 + [0] * 9), match_depth=False).iloc[0]
    assert row["pval"] == pytest.approx(stats.fisher_exact([[2, 18], [11, 9]]).pvalue)


def test_sampled_pvalues_match_enumeration():
    counts = np.array([0, 0, 1, 1, 3, 8, 15, 70, 3, 8, 15, 30, 30, 70, 130, 130])
    copies = np.tile(counts[:, None], 300)
    table, exact = degman(two_groups(copies[:8], copies[8:]), match_depth=False), relabelled_pvalue(counts, 8)
    assert (table["pval_method"] == "sampled").all()
    # The stopping time is negative binomial, so it is one over p that is unbiased.
    assert (1 / table["pval"]).mean() == pytest.approx(1 / exact, rel=0.05)
    assert (table["n_permutations"] * table["pval"]).tolist() == pytest.approx([permutation.ENOUGH_EXCEEDANCES] * 300)


def test_the_distance_is_that_of_blended_maximum_likelihood_fits():
    rng = np.random.default_rng(0)
    groups = rng.negative_binomial(2, 0.2, 400), rng.negative_binomial(1, 0.07, 300)
    row = degman(two_groups(*groups), match_depth=False).iloc[0]
    assert row["family_reference"] == row["family_compared"] == "nb"

    counts = np.concatenate(groups)
    values = pd.Series(counts).groupby(levels_of(counts)).mean().to_numpy()
    widths = np.bincount(levels_of(np.arange(1000)))[: len(values)]
    blends = []
    for group in groups:
        shares = np.bincount(levels_of(group), minlength=len(values)) / len(group)

        def log_mass(log_size, mean=shares @ values):
            size = np.exp(log_size)
            ways = special.gammaln(values + size) - special.gammaln(size) - special.gammaln(values + 1)
            return ways + size * np.log(size / (size + mean)) + values * np.log(mean / (size + mean))

        mass = np.exp(log_mass(optimize.minimize_scalar(lambda x, w=shares, f=log_mass: -w @ f(x), bounds=(-3, 3)).x))
        mass[1:] *= widths[1:] * (1 - mass[0]) / (widths[1:] @ mass[1:])
        blends.append((mass + shares) / 2)
    assert row["distance"] == pytest.approx(np.sqrt(1 - np.sqrt(blends[0] * blends[1]).sum()), rel=2e-3)


@pytest.mark.parametrize("mean", [0.8, 6, 300])
def test_reported_laws_match_statsmodels_on_the_raw_counts(mean):
    rng = np.random.default_rng(1)
    groups = {
        "reference": rng.negative_binomial(2, 2 / (2 + mean), 900),
        "compared": rng.geometric(1 / mean / 2, 900) - 1,
    }
    row = degman(two_groups(*groups.values()), match_depth=False).iloc[0]
    for side, counts in groups.items():
        log_mu, alpha = (
            NegativeBinomial(counts, np.ones(900)).fit([np.log(counts.mean()), 0.5], method="newton", disp=False).params
        )
        assert row[[f"mu_{side}", f"dispersion_{side}"]].tolist() == pytest.approx([np.exp(log_mu), alpha], rel=5e-3)
        assert row[[f"mean_{side}", f"detection_{side}"]].tolist() == pytest.approx(
            [counts.mean(), (counts > 0).mean()]
        )
    assert row["log2fc"] == pytest.approx(np.log2(row["mean_compared"] / row["mean_reference"]), abs=2e-3)


@pytest.mark.parametrize("variant", ["default", "published"])
def test_no_pvalue_is_zero(variant):
    rng = np.random.default_rng(2)
    groups = [rng.poisson(means, (20_000, 2)) * [1, 0] + [0, off] for means, off in [(3, 0), (300, 1)]]
    pval = degman(two_groups(*groups), match_depth=False, variant=variant)["pval"]
    assert pval.between(0, 1e-3 if variant == "published" else 1e-20, inclusive="right").all()


@pytest.fixture(scope="module")
def authors():
    """The authors' program's input and output, and our published variant on the same."""
    counts = pd.read_csv(outside_file("../reference/degman_counts.csv.gz"), index_col=0).to_numpy().T[:, :600]
    theirs = pd.read_csv(outside_file("../reference/degman_output.csv"))[:600]
    return counts, theirs, degman(two_groups(counts[:75], counts[75:]), variant="published").reset_index()


def test_histogram_distances_and_the_filter_match_the_authors_program(authors):
    _, theirs, ours = authors
    np.testing.assert_allclose(ours["distance_empirical"], theirs["distance_empirical"], atol=1e-12)
    assert (ours["status"] == "filtered").tolist() == theirs["pval"].isna().tolist()


def test_goodness_of_fit_matches_the_authors_program(authors):
    counts, theirs, _ = authors
    for level, expected in zip(levels_of(counts[:75].T), theirs["poisson_gof_p_A"], strict=True):
        if (freedom := len(np.unique(level)) - 2) > 0:
            found = goodness_of_fit(np.bincount(level), Law(level.mean(), 0.0, 0.0), freedom, np.empty(40))
            assert found == pytest.approx(expected, abs=1e-8)


def test_fits_and_fitted_distances_match_the_authors_program(authors):
    _, theirs, ours = authors
    same = ours["family_reference"] == theirs["family_A"]
    assert same[ours["pval"].notna()].mean() > 0.85
    np.testing.assert_allclose(ours.loc[same, "mu_reference"], theirs.loc[same, "mu_A"], rtol=2e-3)
    curved = same & (theirs["theta_A"] < 30)
    assert curved.sum() > 100
    np.testing.assert_allclose(ours.loc[curved, "dispersion_reference"], 1 / theirs.loc[curved, "theta_A"], rtol=0.01)
    # Their ZINB is shifted by one level, and their sums stop short of the tail, which matters at small distances.
    plain = (
        same
        & (ours["family_compared"] == theirs["family_B"])
        & ~(theirs[["family_A", "family_B"]] == "zinb").any(axis=1)
    )
    assert plain.sum() > 30
    np.testing.assert_allclose(ours.loc[plain, "distance"] ** 2, theirs.loc[plain, "distance_fitted"] ** 2, atol=0.01)


@pytest.mark.parametrize(("base", "recorded"), [(2, False), (np.e, False), (10, True)])
def test_the_published_variant_takes_logs(base, recorded):
    adata = ssd.datasets.degman_paper(n_genes=40, de_fraction=0.3)
    raw, counts = degman(adata, variant="published", n_permutations=200), adata.X.toarray()
    adata.X = np.log1p(counts) / np.log(base)
    if recorded:
        adata.uns["log1p"] = {"base": base}
    logged = degman(adata, variant="published", n_permutations=200)
    np.testing.assert_allclose(logged["log2fc"], raw["log2fc"], atol=1e-4)
    shares = [np.bincount(np.rint(x).astype(int), minlength=30) / 75 for x in (adata.X[:75, 0], adata.X[75:, 0])]
    assert logged["distance_empirical"].iloc[0] == pytest.approx(np.sqrt(1 - np.sqrt(shares[0] * shares[1]).sum()))
    assert logged["pval"].equals(raw["pval"]) == (base == 2)
