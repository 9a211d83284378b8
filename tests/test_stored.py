"""Results survive saving and subsetting, saved files stay readable, and later formats are refused."""

from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from analyses import analysed, gene_sets, tables
from helpers import fingerprint, reloaded, run

import scspatialde as ssd
from scspatialde._data.options import FORMAT_VERSION

FOLDER = Path(__file__).with_name("stored")
PLOTS = {
    "audit": ["audit"],
    "enrich": ["enrichment", "pathway_network"],
    "bsnmani": ["subnetwork", "loadings", "coefficients", "trace"],
    "cross_validate": ["performance", "kaplan_meier"],
}


def draw(adata, key, gene):
    """Yield what each plot of the results under ``key`` returns."""
    info = adata.uns[key]
    tool = info["params"].get("tool")
    for name in PLOTS.get(tool, []):
        yield getattr(ssd.pl, name)(adata, key=key)
    if key == "coexpression":
        yield ssd.pl.network(adata, subjects=adata.obs_names[0])
    if tool not in ("spatialdenet", "degman"):
        return
    split, contrast = info["comparisons"][["split", "contrast"]].iloc[0]
    yield ssd.pl.volcano(adata, key, split=split, contrast=contrast)
    if key == "degman":
        yield ssd.pl.distribution(adata, gene, key=key, split=split)
    if key == "spatialdenet":
        yield ssd.pl.heatmap(adata, key, genes=[gene], split=split, contrast=contrast)
        yield ssd.pl.gene(adata, gene, split=split, max_sections=1)
        yield ssd.pl.tissue_network(adata, sections=adata.obs["section"].iloc[0], split=split)
        if info["params"].get("time_key"):
            yield ssd.pl.trajectory(adata, gene)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.h5ad")), ids=lambda path: path.stem)
def test_a_saved_file_is_tabulated_drawn_and_used(path):
    adata = ad.read_h5ad(path)
    found = tables(adata, gene := adata.var_names[0])
    assert {key for key, _ in found} == set(adata.uns) - {"tissue_network", "coexpression"}
    assert all(len(table) for table in found.values())
    for key in list(adata.uns):
        for _ in draw(adata, key, gene):
            assert any(ax.has_data() for ax in plt.gcf().axes)
            plt.close("all")

    if "fit" in adata.uns.get("spatialdenet", {}):
        ssd.tl.contrast(adata, key_added="again")
        # Not the p-values, which a later version may improve on.
        again, stored = ssd.get.de_results(adata, "again"), found["spatialdenet", "de_results"]
        np.testing.assert_allclose(again["log2fc"], stored["log2fc"], atol=0.05)
    if "bsnmani" in adata.uns:
        ssd.tl.predict(adata, adata, key_added="again")
        np.testing.assert_allclose(adata.obsm["again"].iloc[:, :-1], adata.obsm["X_bsnmani"], atol=0.1)


def test_the_current_format_has_files():
    assert list(FOLDER.glob(f"*_format{FORMAT_VERSION}.h5ad"))


def assert_same_table(table, expected):
    table, expected = (each.reset_index(drop=True) for each in (table, expected))
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, check_categorical=False)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("kind", ["study", "cohort"])
def test_every_result_survives_saving(kind, suffix, tmp_path):
    adata = analysed(kind)
    expected = tables(adata, gene := adata.var_names[0])
    loaded = reloaded(adata, tmp_path / f"saved.{suffix}")
    found = tables(loaded, gene)
    assert set(found) == set(expected)
    for name, table in found.items():
        assert_same_table(table, expected[name])
    for key in {"predict", "cross_validate"} & set(adata.obsm):
        pd.testing.assert_frame_equal(loaded.obsm[key], adata.obsm[key])


@pytest.mark.parametrize("kind", ["study", "cohort"])
def test_every_result_follows_its_genes_and_patients(kind):
    adata, rng = analysed(kind), np.random.default_rng(0)
    subset = adata[rng.permutation(adata.n_obs)[:-5], rng.permutation(adata.n_vars)[:-3]].copy()
    expected = tables(adata, gene := subset.var_names[0])
    for name, table in tables(subset, gene).items():
        whole = expected[name]
        if "gene" in whole:
            keys = [column for column in ("gene", "split", "contrast", "subnetwork") if column in whole]
            whole, table = (
                each[each["gene"].isin(subset.var_names)].astype(dict.fromkeys(keys, str)).sort_values(keys)
                for each in (whole, table.assign(gene=table["gene"].astype(str)))
            )
        if name[1] == "enrichment":  # Its lists of genes shrink; its tests stay.
            whole, table = whole[["term", "pval"]], table[["term", "pval"]]
        if name[1] == "modules":
            whole, table = whole.drop(columns="order", errors="ignore"), table.drop(columns="order", errors="ignore")
        assert_same_table(table, whole)
    if kind == "cohort":
        ssd.tl.predict(whole := adata.copy(), subset)
        pd.testing.assert_frame_equal(whole.obsm["predict"], adata.obsm["predict"])


@pytest.mark.parametrize("layout", ["as now", "unknown"])
@pytest.mark.parametrize(
    ("kind", "key", "use"),
    [
        ("study", "tissue_network", run),
        ("study", "tissue_network", ssd.pl.tissue_network),
        ("study", "spatialdenet", ssd.get.de_results),
        ("study", "spatialdenet", ssd.tl.contrast),
        ("study", "spatialdenet", ssd.tl.audit),
        ("study", "spatialdenet", lambda adata: ssd.tl.enrich(adata, gene_sets(adata))),
        ("study", "contrast", lambda adata: ssd.get.de_results(adata, "contrast")),
        ("study", "degman", lambda adata: ssd.get.de_results(adata, "degman")),
        ("study", "audit", ssd.get.audit),
        ("study", "enrich", ssd.get.enrichment),
        ("cohort", "coexpression", ssd.get.networks),
        ("cohort", "coexpression", ssd.tl.bsnmani),
        ("cohort", "bsnmani", ssd.get.coefficients),
        ("cohort", "bsnmani", ssd.tl.modules),
        ("cohort", "bsnmani", lambda cohort: ssd.tl.predict(cohort, cohort)),
        ("cohort", "cross_validate", ssd.get.performance),
        ("cohort", "modules", ssd.get.modules),
    ],
)
def test_a_later_format_is_refused(kind, key, use, layout):
    adata = analysed(kind)
    adata.uns[key] = (adata.uns[key] if layout == "as now" else {}) | {"format_version": FORMAT_VERSION + 1}
    before = fingerprint(adata)
    with pytest.raises(ValueError, match=f"'{key}'.*newer scspatialde"):
        use(adata)
    assert fingerprint(adata) == before
