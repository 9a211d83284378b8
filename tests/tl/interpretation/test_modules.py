from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import fingerprint, outside_file
from sklearn.metrics import adjusted_rand_score

import scspatialde as ssd
from scspatialde._core.bsnmani.fusion import affinity, fuse
from scspatialde._core.bsnmani.modules import find_modules

QUICK = {"n_draws": 100, "n_chains": 2, "n_resamples": 0}


@pytest.fixture(scope="module")
def shared():
    cohort = ssd.datasets.network_cohort(n_subjects=40)
    ssd.tl.bsnmani(cohort, **QUICK)
    ssd.tl.modules(cohort)
    return cohort


@pytest.fixture
def cohort(shared):
    return shared.copy()


def test_fusion_is_that_of_snftool():
    stored = np.load(outside_file("../reference/snf_small.npz"))
    for number, weights in enumerate(stored["U"].T, start=1):
        np.testing.assert_allclose(affinity(weights, 10), stored[f"affinity{number}"], atol=1e-9, rtol=0)
    np.testing.assert_allclose(fuse(stored["U"], 10), stored["fused"], atol=1e-9, rtol=0)
    np.testing.assert_allclose(fuse(stored["U"].astype(np.float32), 10), stored["fused"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "patterns", [[[1], [0]], [[1], [-1], [0]], [[1, 0, 0], [-1, 0, 0], [0, 1, 1], [0, 1, -1], [0, 0, 0]]]
)
def test_planted_modules_are_found_with_opposite_signs_apart(patterns):
    rng, truth = np.random.default_rng(0), np.arange(120) % len(patterns)
    u = np.array(patterns)[truth] * rng.uniform(0.6, 1.4, (120, 1))
    u += rng.normal(0, 0.08, u.shape)
    found = find_modules(u / np.linalg.norm(u, axis=0), np.ones(u.shape[1]), None, 20, 0, 0)
    assert adjusted_rand_score(truth, found.module) > 0.9


def test_noise_makes_one_module():
    u = np.random.default_rng(0).normal(size=(140, 3)) / np.sqrt(140)
    assert not find_modules(u, np.ones(3), None, 20, 0.95, 0).module.any()


def test_modules_follow_their_subnetworks_and_hubs_have_the_strongest_edges(shared):
    table, network = ssd.get.modules(shared), ssd.get.networks(shared).mean(axis=0) * (1 - np.eye(30))
    assert table["module"].cat.codes.is_monotonic_increasing
    assert table["module"].cat.codes.tolist() == (shared.var["module"][table["gene"]] % 4).tolist()
    for _, genes in table[table["module"] != "module_4"].groupby("module", observed=True):
        measured = network[np.ix_(genes.index, genes.index)].sum(axis=1) / (len(genes) - 1)
        np.testing.assert_allclose(genes["connectivity"], measured, rtol=0.12)
        assert genes["connectivity"].is_monotonic_decreasing
        assert genes["hub"].tolist() == [True] * 3 + [False] * (len(genes) - 3)


def test_doubtful_genes_are_in_no_module_and_come_last(cohort):
    ssd.tl.modules(cohort, n_modules=7)
    table = ssd.get.modules(cohort)
    doubtful = table["membership"] < 0.95
    assert doubtful.any()
    assert doubtful.is_monotonic_increasing
    assert table["module"].isna().equals(doubtful)
    assert not table["hub"][doubtful].any()


def test_the_order_of_genes_does_not_matter(shared):
    shuffled = shared[:, np.random.default_rng(0).permutation(30)].copy()
    ssd.tl.modules(shuffled)
    pd.testing.assert_frame_equal(*(ssd.get.modules(each).set_index("gene") for each in (shuffled, shared)))


@pytest.mark.filterwarnings("ignore:.*([Zz]arr|shard)")  # Notices of anndata's future defaults.
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_modules_survive_subsetting_and_saving(cohort, tmp_path, suffix):
    ssd.tl.modules(cohort, n_modules=7)
    expected, genes = ssd.get.modules(cohort).set_index("gene"), ["gene20", "gene3", "gene1", "gene9"]
    getattr(cohort[5:, genes].copy(), f"write_{suffix}")(tmp_path / f"cohort.{suffix}")
    found = ssd.get.modules(getattr(ad, f"read_{suffix}")(tmp_path / f"cohort.{suffix}"))
    pd.testing.assert_frame_equal(found.set_index("gene"), expected[expected.index.isin(genes)])


def test_modules_of_an_earlier_fit_are_refused(cohort):
    ssd.tl.enrich(cohort, {"first": cohort.var_names[:6]}, "modules")
    ssd.tl.bsnmani(cohort, n_subnetworks=2, **QUICK)
    users = [ssd.get.modules, ssd.get.enrichment, ssd.pl.network, ssd.pl.subnetwork, ssd.pl.pathway_network]
    for use in [*users, lambda cohort: ssd.tl.enrich(cohort, {"first": ["gene0"]}, "modules")]:
        with pytest.raises(ValueError, match=r"Run `tl\.modules` again"):
            use(cohort)
    ssd.tl.modules(cohort)
    with pytest.raises(ValueError, match=r"changed since `tl\.enrich`"):
        ssd.get.enrichment(cohort)


def test_a_fit_of_format_1_gets_modules():
    cohort = ad.read_h5ad(Path(__file__).parents[2] / "stored" / "cohort_format1.h5ad")
    ssd.tl.modules(cohort, n_modules=6)
    assert set(ssd.get.modules(cohort).query("module == 'module_1'")["gene"]) == {"gene0", "gene1"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "other"}, r"tl\.bsnmani"),
        ({"n_modules": 30}, "between 1 and 29"),
        ({"n_neighbors": 1}, "between 2 and 29"),
        ({"n_hubs": 1.5}, "whole number"),
        ({"min_membership": 95}, "probability"),
        ({"key_added": "bsnmani"}, "would be lost"),
    ],
)
def test_bad_options_are_refused(cohort, options, message):
    before = fingerprint(cohort)
    with pytest.raises((KeyError, ValueError), match=message):
        ssd.tl.modules(cohort, **options)
    assert fingerprint(cohort) == before
