import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_results, fingerprint, run, with_genes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import scspatialde as ssd


def untidy(matrix):
    """Every entry stored, zeros too, in descending order of column."""
    n_cells, n_genes = matrix.shape
    indices, indptr = np.tile(np.arange(n_genes)[::-1], n_cells), np.arange(n_cells + 1) * n_genes
    return sparse.csr_matrix((matrix.toarray()[:, ::-1].ravel(), indices, indptr), shape=matrix.shape)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.toarray(),
        lambda x: x.tocsc(),
        sparse.csr_array,
        lambda x: x.astype(np.uint16),
        lambda x: x.toarray().astype(int),
        untidy,
    ],
)
def test_the_matrix_format_does_not_matter_and_is_left_alone(study, baseline, convert):
    adata = ad.AnnData(convert(study.X), obs=study.obs, var=study.var, obsm=dict(study.obsm))
    run(adata)
    assert_same_results(ssd.get.de_results(adata).set_index("gene"), baseline, 1e-9)
    assert fingerprint(ad.AnnData(adata.X)) == fingerprint(ad.AnnData(convert(study.X)))


@settings(max_examples=3)
@given(seed=st.integers(0, 100), n_jobs=st.integers(1, 3))
def test_order_and_threads_do_not_matter(shared_study, shared_fit, seed, n_jobs):
    rng = np.random.default_rng(seed)
    shuffled = shared_study[rng.permutation(shared_study.n_obs), rng.permutation(shared_study.n_vars)].copy()
    assert_same_results(run(shuffled, n_jobs=n_jobs), ssd.get.de_results(shared_fit).set_index("gene"))


def test_layers_views_and_repeated_barcodes(study, baseline):
    study.layers["counts"], study.X = study.X, study.X.log1p()
    with pytest.warns(ad.ImplicitModificationWarning):
        assert_same_results(run(study[:], layer="counts"), baseline)
    assert "spatialdenet" not in study.uns
    study.obs.index = pd.Index([f"barcode{number % 400}" for number in range(study.n_obs)])
    assert_same_results(run(study, layer="counts"), baseline)


def test_awkward_genes_get_a_sound_test_or_a_status(study):
    rng, treated = np.random.default_rng(0), (study.obs["condition"] == "treated").to_numpy()
    spike, once = rng.poisson(1, study.n_obs), np.arange(study.n_obs) == 5
    spike[7] = 10**6
    depth = np.asarray(study.X.sum(axis=1)).ravel() / 80
    genes = {
        "never": 0 * spike,
        "once": once,
        "always": 1 + rng.poisson(5 * depth),
        "only_ones": rng.random(study.n_obs) < 0.1 * depth,
        "switched_on": treated * rng.poisson(5 * depth),
        "spike": spike,
    }
    table = run(with_genes(study, **genes))
    assert table.loc[list(genes), "status"].tolist() == ["too_few_counts"] * 2 + ["ok"] * 4
    assert (table["pval"].isna() == (table["status"] != "ok")).all()
    assert np.isnan([table.loc["always", "activation_pval"], table.loc["only_ones", "count_pval"]]).all()
    assert table.loc[["always", "only_ones", "spike"], "padj"].min() > 0.05
    assert 5 < table.loc["switched_on", "log2fc"] < 20
    assert 0 < table.loc["switched_on", "padj"] < 0.01


def test_a_very_strong_gene_has_a_p_above_zero():
    adata = ssd.datasets.spatialdenet_paper(n_cells=5000, n_genes=30)
    assert 0 < run(adata, variant="published")["pval"].min() < 1e-200


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    n_cells=st.integers(20, 200),
    n_genes=st.integers(1, 12),
    n_subjects=st.integers(2, 5),
    log_mean=st.floats(-2, 8),
    variant=st.sampled_from(["default", "published"]),
)
def test_degenerate_studies_give_statuses_or_a_refusal(seed, n_cells, n_genes, n_subjects, log_mean, variant):
    rng = np.random.default_rng(seed)
    adata = ad.AnnData(
        rng.poisson(rng.lognormal(log_mean, 2, (n_cells, n_genes))) * rng.integers(2, size=(n_cells, n_genes))
    )
    subject = np.arange(n_cells) % n_subjects
    adata.obs = adata.obs.assign(
        subject=subject, section=subject, condition=np.where(subject % 2, "treated", "control")
    )
    adata.obsm["spatial"] = rng.integers(rng.integers(1, 20), size=(n_cells, 2))
    try:
        table, refusal = run(adata, variant=variant), ""
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert refusal.startswith(("Nothing can be tested", "No chosen gene", "`adata.X` holds only zeros"))
    else:
        tested = table["status"].isin(["ok", "unreplicated"])
        assert np.isfinite(table.loc[tested, ["log2fc", "log2fc_se", "log2fc_low", "pval", "padj"]]).all(axis=None)
        assert table.loc[~tested, "pval"].isna().all()


def set_first_count(value):
    return lambda adata: adata.X.data.put(0, value)


def normalise(adata):
    adata.layers["raw"], adata.X = adata.X, adata.X.log1p()


@pytest.mark.parametrize(
    ("spoil", "options", "error", "message"),
    [
        (normalise, {}, ValueError, "looks normalised.*layer='raw'"),
        (set_first_count(-1), {}, ValueError, "negative"),
        (set_first_count(np.nan), {}, ValueError, "NaN"),
        (set_first_count(np.inf), {}, ValueError, "infinite"),
        (lambda a: a.obsm.pop("spatial"), {}, KeyError, "No coordinates"),
        (lambda a: a.obsm["spatial"].put(0, np.nan), {}, ValueError, "missing or infinite for 1 cells"),
        (lambda a: a.obsm.update(spatial=np.ones((a.n_obs, 5))), {}, ValueError, "two or three"),
        (lambda a: setattr(a.var, "index", ["a"] * a.n_vars), {}, ValueError, "var_names_make_unique"),
        (lambda a: a.obs.insert(0, "one", "control"), {"condition_key": "one"}, ValueError, "needs two"),
        (lambda a: a.obs.insert(0, "id", range(a.n_obs)), {"subject_key": "id"}, ValueError, "limit is 500"),
        (lambda a: a.obs.insert(0, "area", 0.0), {"size_factor_key": "area"}, ValueError, "zero or negative"),
        (lambda a: a.uns.update(mine=1), {"key_added": "mine"}, ValueError, "would be lost"),
        (lambda a: a.varm.update(mine=np.ones((80, 2))), {"key_added": "mine"}, ValueError, "would be lost"),
        (None, {"connectivity_key": "graph"}, KeyError, "No graph"),
        (None, {"condition_key": "Condition"}, KeyError, "not a column.*'condition'"),
        (None, {"subject_key": "mouse"}, KeyError, "subject_key='mouse'"),
        (None, {"subject_key": None}, TypeError, "subject_key"),
        (None, {"library_key": "slide"}, KeyError, "library_key='slide'"),
        (None, {"reference": "Control"}, ValueError, "reference='Control'.*'control', 'treated'"),
        (None, {"layer": "counts"}, KeyError, "No layer"),
        (None, {"size_factor_key": "region"}, TypeError, "numeric"),
        (None, {"split_by": "condition"}, ValueError, "Nothing can be tested"),
        (None, {"variant": "paper"}, ValueError, "published"),
        (None, {"key_added": "a/b"}, ValueError, "could not be saved"),
        (None, {"mask_obs": "region"}, ValueError, "True or False"),
        (None, {"n_jobs": 0}, ValueError, "n_jobs"),
    ],
)
def test_bad_input_is_refused_before_fitting(study, monkeypatch, spoil, options, error, message):
    if spoil:
        spoil(study)
    monkeypatch.setattr("scspatialde.tl._spatialdenet_fit.fit_samples", None)
    before = fingerprint(study)
    with pytest.raises(error, match=message):
        run(study, **options)
    assert fingerprint(study) == before


def test_an_interrupt_leaves_the_object_as_it_was(study, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("scspatialde._core.spatialdenet.fit.fit_block", interrupt)
    before = fingerprint(study)
    with pytest.raises(KeyboardInterrupt):
        run(study)
    assert fingerprint(study) == before
