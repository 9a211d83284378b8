import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from statsmodels.api import GLS, OLS
from statsmodels.stats.multitest import multipletests

from scspatialde._core.pvalues import adjust, cauchy_combination
from scspatialde._core.subjects.inference import _quantile, compare_alone, compare_subjects
from scspatialde._core.subjects.rates import Rates, working_effects
from scspatialde._core.subjects.regression import Design, fit_grid, variance_grid
from scspatialde._core.subjects.shrinkage import shrink


def design_of(condition, subject=None):
    means, subject = np.eye(max(condition) + 1), range(len(condition)) if subject is None else subject
    return Design(means[condition], means[1:] - means[0], np.array(subject), np.array(condition))


def compare(effects, design, noise=1e-3, **options):
    noise = np.full(effects.shape, noise)
    options |= {"covariates": np.empty((len(effects), 0)), "replicated": np.bincount(design.group) > 1}
    return compare_subjects(effects, noise, design, **options)


def dense_covariance(design, noise, relative, ratios, s2):
    slopes = np.column_stack([0 * noise, *design.responses])
    own = np.equal.outer(design.subject, design.subject) * (ratios[0] + ratios[1] * slopes @ slopes.T)
    return np.diag(noise) + s2 * (np.diag(relative) + own)


@given(st.integers(0, 1000), st.integers(0, 2))
def test_grid_matches_statsmodels_and_the_restricted_likelihood(seed, n_slopes):
    rng = np.random.default_rng(seed)
    design = design_of([0, 0, 0, 1, 1, 2, 2, 2] * 2, [0, 1, 7, 0, 3, 0, 1, 4] * 2)
    design = design._replace(
        matrix=np.column_stack([design.matrix, rng.normal(size=16)]),
        contrasts=np.array([[-1, 1, 0, 0], [0, 0.5, -0.5, 2]]),
        responses=tuple(rng.normal(size=(n_slopes, 16, 1))),
    )
    noise, y = rng.lognormal(-3, 2, 16), rng.normal(5, 1, 16)
    ratios, log_variances = np.array([[0.0, 0.0], [3.0, 0.0], [0.0, 2.0], [128.0, 8.0]]), np.array([-12.0, -1.0, 4.0])
    relative = np.array([1.0, 0.5, 3.0])[design.group]
    fit = fit_grid(y[None], noise[None], design, relative, ratios, log_variances)

    differences = []
    for i, j in np.ndindex(4, 3):
        sigma = dense_covariance(design, noise, relative, ratios[i], np.exp(log_variances[j]))
        gls = GLS(y, design.matrix, sigma=sigma).fit()
        np.testing.assert_allclose(fit.estimate[0, i, :, j], design.contrasts @ gls.params, atol=1e-6)
        covariance = design.contrasts @ gls.normalized_cov_params @ design.contrasts.T
        np.testing.assert_allclose(fit.variance[0, i, :, j], np.diag(covariance), rtol=1e-6)
        restricted = stats.multivariate_normal(gls.fittedvalues, sigma).logpdf(y)
        differences.append(
            fit.log_likelihood[0, i, j] - restricted - np.linalg.slogdet(gls.normalized_cov_params)[1] / 2
        )
    assert np.ptp(differences) < 1e-4


def test_merging_the_ratios_keeps_the_pvalues_of_the_whole_grid():
    rng = np.random.default_rng(0)
    design = design_of([0, 1] * 3 + [2, 3] * 3, np.repeat(range(6), 2))
    effects = rng.normal(0, 0.1, (40, 12)) + rng.normal(0, 0.3, (40, 6))[:, design.subject] + 0.3 * (design.group == 1)
    grid = fit_grid(effects, np.full((40, 12), 1e-6), design, np.ones(12), *variance_grid(design))
    posterior = special.softmax(grid.log_likelihood, axis=(1, 2))[:, :, None]
    below = (posterior * stats.norm.sf(grid.estimate / np.sqrt(grid.variance))).sum(axis=(1, 3))
    found = compare_alone(effects, design, np.ones(4, dtype=bool)).pval
    np.testing.assert_allclose(np.log(found), np.log(2 * np.minimum(below, 1 - below)), atol=0.05)


def test_alone_it_is_least_squares():
    rng = np.random.default_rng(0)
    matrix, effects = np.column_stack([np.ones(9), rng.normal(size=(9, 2))]), rng.normal(0, 0.3, (20, 9))
    found = compare_alone(effects, Design(matrix, np.eye(3)[2:], np.arange(9), np.zeros(9, int)), np.ones(1, bool))
    np.testing.assert_allclose(found.pval[:, 0], [OLS(y, matrix).fit().pvalues[2] for y in effects], rtol=1e-3)


@pytest.mark.parametrize(("level_sd", "slope_sd"), [(0, 0), (0.19, 0), (0.3, 0.14)])
def test_within_and_between_subject_terms_each_get_their_own_variance(level_sd, slope_sd):
    rng, subject, time = np.random.default_rng(1), np.repeat(range(8), 4), np.tile([-1.3, -0.45, 0.45, 1.3], 8)
    arm = (subject >= 4).astype(int)
    design = Design(
        np.column_stack([1 + 0 * arm, arm, time, arm * time]), np.eye(4)[1:], subject, arm, (time[:, None],)
    )
    level, slope = rng.normal(size=(2, 1500, 8))[:, :, subject]
    effects = rng.normal(0, 0.1, (1500, 32)) + level_sd * level + slope_sd * slope * time
    pval = compare(effects * rng.lognormal(0, 0.4, (1500, 1)), design, noise=1e-5).pval
    assert (pval < 0.05).mean(axis=0) == pytest.approx(0.05, abs=0.02)


def test_samples_that_share_a_section_are_no_replicates_of_a_paired_contrast():
    rng, (subject, arm, kind) = np.random.default_rng(0), np.indices((4, 2, 3)).reshape(3, -1)
    group = 3 * arm + kind
    contrast = np.repeat([[-1 / 3, 1 / 3]], 3, axis=1)
    design = Design(np.eye(6)[group], contrast, subject, group, (np.eye(2)[arm], np.eye(3)[kind]))
    effects = rng.normal(0, 0.04, (1000, 24)) + rng.normal(0, 0.3, (1000, 4))[:, subject]
    effects += rng.normal(0, 0.12, (1000, 8))[:, 2 * subject + arm]
    pval = compare(effects * rng.lognormal(0, 0.4, (1000, 1)), design, noise=1e-5).pval
    assert (pval < 0.05).mean() == pytest.approx(0.05, abs=0.02)


def test_a_threshold_is_kept_by_effects_that_lie_on_it():
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 0.2, (4000, 8)) + np.outer(rng.choice([-0.5, 0.5], 4000), np.arange(8) >= 4)
    pval = compare(effects, design_of([0] * 4 + [1] * 4), threshold=0.5, correct_composition=False).pval
    assert (pval < 0.05).mean() == pytest.approx(0.05, abs=0.012)


def test_shrinkage_nears_the_true_posterior_and_keeps_signs():
    rng = np.random.default_rng(0)
    se = rng.uniform(0.2, 1, 5000)
    estimate = rng.normal(0, np.hypot(0.5, se))
    found = shrink(np.append(estimate, np.nan), np.append(se, np.nan))
    assert np.isnan(found[-1])
    assert (np.sign(found[:-1]) == np.sign(estimate)).all()
    assert np.abs(found[:-1] - estimate * 0.25 / (0.25 + se**2)).mean() < 0.03


@pytest.mark.parametrize("n_per_arm", [2, 4, 40])
@pytest.mark.parametrize("law", ["lognormal", "inverse gamma"])
def test_null_pvalues_are_uniform_far_into_the_tail(n_per_arm, law):
    rng, n_genes = np.random.default_rng(n_per_arm), 20_000 if n_per_arm < 10 else 3000
    variance = 0.05 * (rng.lognormal(0, 1, n_genes) if law == "lognormal" else 4 / rng.chisquare(4, n_genes))
    effects = rng.normal(size=(n_genes, 2 * n_per_arm)) * np.sqrt(variance + 1e-3)[:, None]
    pval = compare(effects, design_of([0] * n_per_arm + [1] * n_per_arm)).pval
    for level in (0.05, 0.002):
        assert stats.binomtest(int((pval < level).sum()), n_genes, level).pvalue > 0.001


@pytest.mark.parametrize("n_noisy", [1, 2, 3])
def test_a_noisy_group_neither_gives_false_calls_nor_costs_the_others_power(n_noisy):
    rng = np.random.default_rng(0)
    group = [0] * 6 + [1] * 3 + [2] * n_noisy
    effects = rng.normal(size=(4000, len(group))) * rng.lognormal(-2, 0.3, (4000, 1)) * np.array([1, 1, 4])[group]
    effects[:100, 6:9] += 0.5
    pval = compare(effects, design_of(group)).pval
    assert (pval[100:] < 0.05).mean(axis=0) == pytest.approx(0.05, abs=0.02)
    assert (pval[:100, 0] < 0.01).mean() > 0.85


@pytest.mark.parametrize("expected", [0.2, 2.0, 20.0])
def test_working_effects_are_unbiased_at_any_count(expected):
    rng, group = np.random.default_rng(0), np.repeat([0, 1], 200)
    exposure = np.tile(np.where(group, expected, 500.0), (300, 1))
    counts = rng.poisson(exposure * rng.lognormal(0, 0.2, exposure.shape))
    effects, variance = working_effects(Rates(counts, exposure, 0 * exposure, 1 + 0 * exposure), group, 0.04)
    weight = (1 / (variance + 0.04))[:, group == 1]
    z = np.average(effects[:, group == 1], axis=1, weights=weight) * np.sqrt(weight.sum(axis=1))
    assert abs(z.mean()) < 0.2
    assert z.std() == pytest.approx(1, abs=0.12)


def test_without_replicates_wide_errors_of_some_genes_do_not_make_hits_of_the_others():
    effects, has_field = np.random.default_rng(0).normal(0, 0.2, (1500, 2)), np.arange(1500) >= 500
    found = compare_subjects(
        effects,
        np.full((1500, 2), 1e-3),
        design_of([0, 1]),
        replicated=np.zeros(2, dtype=bool),
        covariates=np.arange(1500.0)[:, None],
        extra_variance=has_field[:, None] * 1.0,
    )
    assert (found.pval[~has_field] < 0.05).mean() < 0.06


def test_with_many_subjects_it_is_the_t_test():
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(300, 120)) * rng.lognormal(-1, 0.7, (300, 1))
    pval = compare(effects, design_of([0] * 60 + [1] * 60), noise=1e-9, correct_composition=False).pval
    np.testing.assert_allclose(pval[:, 0], stats.ttest_ind(effects[:, :60], effects[:, 60:], axis=1).pvalue, atol=0.01)


def test_changes_that_all_go_one_way_do_not_shift_the_other_genes():
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 0.2, (2000, 8)) + rng.normal(0, 1, 8)
    effects[:700, 4:] += 1
    found = compare(effects, design_of([0] * 4 + [1] * 4))
    assert abs(found.estimate[700:].mean()) < 0.015
    assert (found.pval[700:] < 0.05).mean() < 0.065
    np.testing.assert_allclose(found.effects @ np.repeat([-0.25, 0.25], 4), found.estimate[:, 0], atol=1e-8)


@given(st.integers(0, 1000), st.sampled_from([0.025, 0.975]))
def test_quantile_of_a_mixture(seed, level):
    rng = np.random.default_rng(seed)
    sds = np.exp(np.linspace(-4, 2, 30))
    means, weights = 0.1 * np.tanh(np.log(sds)), stats.laplace.pdf(np.log(sds), rng.uniform(-3, 0), rng.uniform(0.1, 1))
    weights /= weights.sum()
    expected = optimize.brentq(lambda x: weights @ stats.norm.cdf(x, means, sds) - level, -100, 100)
    assert _quantile(means[None], sds[None], weights[None], level)[0] == pytest.approx(expected, abs=1e-3)


def test_cauchy_rule():
    weights = np.array([0.6, 0.2, 0.2])
    pvalues = np.array(
        [[0.01, 0.3, 1e-200, 1e-9, np.nan], [0.4, np.nan, 0.5, 1.0, np.nan], [0.7, np.nan, 0.5, 1.0, np.nan]]
    )
    first = stats.cauchy.sf(weights @ stats.cauchy.isf(pvalues[:, 0]))
    np.testing.assert_allclose(
        cauchy_combination(pvalues, weights), [first, 0.3, 1e-200 / 0.6, 1e-9 / 0.6, np.nan], 1e-6
    )


def test_adjustment_counts_only_tested_genes():
    pvalues = np.array([0.01, np.nan, 0.04, 0.5, np.nan])
    np.testing.assert_allclose(adjust(pvalues)[[0, 2, 3]], multipletests(pvalues[[0, 2, 3]], method="fdr_bh")[1])
    assert np.isnan(adjust(pvalues)[[1, 4]]).all()
