import logging
import subprocess
import sys
import warnings

import anndata as ad
import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import degman, fingerprint, run
from scipy.stats import norm

import scspatialde as ssd
from scspatialde._data.options import logger, read_adata, resolve_n_jobs
from scspatialde._data.ranking import MAX_GROUPS, MAX_NAME_BYTES, RECORDS
from scspatialde._data.results import Collected, write_results

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # They warn of their own dependencies.
    import decoupler as dc
    import scanpy as sc
    import spatialdata as sd
    import squidpy as sq

pytestmark = pytest.mark.filterwarnings("ignore:.*([Zz]arr|shard)")  # Notices of anndata's future defaults.
KINDS = ["T/NK", "α-cell", "$x$", "day:3"]  # noqa: RUF001


def dot_colors(adata, key, **options):
    options = {"n_genes": 3, "dendrogram": False, "return_fig": True} | options
    plot = sc.pl.rank_genes_groups_dotplot(adata, key=key, values_to_plot="logfoldchanges", **options)
    plot.make_figure()
    return plot.dot_color_df.loc[:, ~plot.dot_color_df.columns.duplicated()]


def reloaded(adata, path):
    getattr(adata, f"write_{path.suffix[1:]}")(path)
    return getattr(ad, f"read_{path.suffix[1:]}")(path)


def with_comparisons(**labels):
    """An object with made-up results for any design."""
    comparisons = pd.DataFrame({"split": "all", "contrast": "b vs a", "reference": "a", "compared": "b"} | labels)
    adata = ad.AnnData(np.ones((2, 3)), obs=pd.DataFrame({"condition": ["a", "b"]}, index=["0", "1"]))
    table = pd.DataFrame({"log2fc": [-1, np.nan, 2], "pval": [0.01, np.nan, 0], "padj": [0.01, np.nan, 0]})
    params = {"tool": "degman", "condition_key": "condition", "split_by": None}
    write_results(
        adata, "de", Collected([table] * len(comparisons), {}, {"comparisons": comparisons}), {"params": params}
    )
    return adata


@pytest.mark.parametrize("key", ["spatialdenet", "degman"])
def test_scanpy_reads_and_draws_the_results(fitted, key):
    degman(fitted, subject_key="subject", mask_var=np.arange(80) > 0)
    table = ssd.get.de_results(fitted, key).set_index("gene")
    ranked = sc.get.rank_genes_groups_df(fitted, "treated", key=key).set_index("names")
    expected = table.loc[ranked.index].fillna({"log2fc": 0})
    np.testing.assert_allclose(ranked[["logfoldchanges", "pvals", "pvals_adj"]], expected[["log2fc", "pval", "padj"]])
    np.testing.assert_allclose(ranked["scores"], np.sign(expected["log2fc"]) * norm.isf(expected["pval"].fillna(1) / 2))
    assert ranked["scores"].is_monotonic_decreasing

    assert "mainplot_ax" in sc.pl.rank_genes_groups_dotplot(fitted, key=key, n_genes=2, show=False)
    colors = dot_colors(fitted, key)
    assert set(colors) == {*ranked.index[:3], *ranked.index[-3:]}
    np.testing.assert_allclose(colors.loc["treated"], table.loc[colors.columns, "log2fc"], rtol=1e-6)
    assert (colors.loc["control"] == 0).all()


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_any_labels_can_be_saved_and_drawn(cells, tmp_path, form):
    cells.obs["kind"] = pd.Categorical(KINDS * 90)
    degman(cells, split_by="kind", subject_key="subject")
    loaded, table = reloaded(cells, tmp_path / f"cells.{form}"), ssd.get.de_results(cells, "degman")
    for kind in KINDS:
        ranked = sc.get.rank_genes_groups_df(loaded, kind.replace(":", "_"), key="degman").set_index("names")
        np.testing.assert_allclose(ranked.loc[cells.var_names, "pvals"], table.loc[table["split"] == kind, "pval"])
    assert set(dot_colors(loaded[loaded.obs["kind"] != "day:3"].copy(), "degman").index) == set(KINDS[:3])


def test_several_splits_and_contrasts(cells):
    cells.obs["kind"] = pd.Categorical(KINDS[:2] * 180)
    cells.obs["condition"] = pd.Categorical(
        np.where(cells.obs["subject"] == "treated1", " high", cells.obs["condition"])
    )
    table = degman(cells, split_by="kind", subject_key="subject")
    expected = table.loc[(table["split"] == "T/NK") & (table["contrast"] == "high vs control"), "log2fc"].fillna(0)
    cells.uns["one_split"] = ssd.get.rank_genes_groups(cells, "degman", split="T/NK")
    cells.uns["one_contrast"] = ssd.get.rank_genes_groups(cells, "degman", contrast="high")
    for row in (
        dot_colors(cells, "degman", groupby=["kind", "condition"]).loc["T/NK_ high"],
        dot_colors(cells, "one_split").loc[" high"],
        dot_colors(cells, "one_contrast").loc["T/NK"],
    ):
        np.testing.assert_allclose(row, expected[row.index], rtol=1e-6)
    assert ssd.get.de_scores(cells, "degman").index[0] == "T/NK: high vs control"


@pytest.mark.parametrize("compared", ["b", ""])
def test_contrasts_name_the_groups_where_conditions_cannot(compared):
    adata = with_comparisons(contrast=["at day:3", "at day_3", "at day 7"], compared=compared)
    assert adata.uns["de"]["names"].dtype.names == ("at day_3", "at day_3-1", "at day 7")
    ranked = sc.get.rank_genes_groups_df(adata, "at day 7", key="de")
    assert ranked["names"].tolist() == ["2", "1", "0"]
    assert np.isfinite(ranked["scores"]).all()


def test_the_largest_record_arrays_can_be_saved_and_larger_are_left_out(tmp_path, caplog):
    names = [str(number).rjust(MAX_NAME_BYTES // MAX_GROUPS, "x") for number in range(MAX_GROUPS)]
    largest = ad.AnnData(np.ones((2, 3)), uns=with_comparisons(split=names).uns)
    assert reloaded(largest, tmp_path / "largest.h5ad").uns["de"]["names"].dtype.names == tuple(names)
    assert not caplog.records
    for splits in ([f"{name}x" for name in names], [str(number) for number in range(MAX_GROUPS + 1)]):
        adata = with_comparisons(split=splits)
        assert not RECORDS.keys() & adata.uns["de"].keys()
    assert "get.rank_genes_groups" in caplog.text
    with pytest.raises(ValueError, match="Pass `split`"):
        ssd.get.rank_genes_groups(adata, "de")
    assert ssd.get.rank_genes_groups(adata, "de", split="7")["names"]["b"].tolist() == ["2", "1", "0"]


def test_decoupler_finds_the_planted_genes(fitted):
    fitted.varm["spatialdenet"].loc["gene0", ["log2fc", "pval"]] = np.nan
    scores = ssd.get.de_scores(fitted)
    assert list(scores) == list(fitted.var_names[1:])
    net = pd.DataFrame({"source": np.sign(fitted.var["log2fc"]).map({1: "up", -1: "down"}), "target": fitted.var_names})
    activity, _ = dc.mt.ulm(scores, net.dropna(), tmin=2)
    assert activity.loc["treated vs control", "up"] > 3
    assert activity.loc["treated vs control", "down"] < -3


@pytest.mark.filterwarnings("ignore:::squidpy", "ignore:::scanpy")
def test_squidpy_draws_nodes_and_fields(fitted):
    fitted.obs["field"] = ssd.get.field(fitted, "gene3", per_cell=True)["gene3"]
    section = fitted[fitted.obs["section"] == "control1.1"].copy()
    options = {"shape": None, "library_key": "section", "library_id": "control1.1", "return_ax": True}
    nodes = sq.pl.spatial_scatter(section, color="tissue_network", legend_loc=None, **options)
    nodes.figure.canvas.draw()
    assert len(np.unique(nodes.collections[0].get_facecolors(), axis=0)) == section.obs["tissue_network"].nunique()
    field = sq.pl.spatial_scatter(fitted, color="field", **options)
    np.testing.assert_allclose(np.sort(field.collections[0].get_array()), np.sort(section.obs["field"]))


@pytest.fixture
def sdata(fitted):
    """Circles for each section, annotated by the table in another order."""
    fitted.obs["id"] = np.arange(fitted.n_obs) % 400
    shapes = {
        name: sd.models.ShapesModel.parse(fitted.obsm["spatial"][rows], geometry=0, radius=1)
        for name, rows in fitted.obs.groupby("section", observed=True).indices.items()
    }
    table = sd.models.TableModel.parse(
        fitted[::-1].copy(), region=list(shapes), region_key="section", instance_key="id"
    )
    return sd.SpatialData(shapes=shapes, tables={"cells": table})


def networks(data, **options):
    cohort = ssd.pp.coexpression(
        data, subject_key="subject", library_key="section", mask_var=np.arange(80) < 5, **options
    )
    return ssd.get.networks(cohort)


def test_a_table_of_spatialdata_is_chosen(sdata, fitted):
    assert read_adata(sdata, None) is sdata.tables["cells"]
    sdata.tables["other"] = sd.models.TableModel.parse(ad.AnnData(np.ones((2, 2))))
    np.testing.assert_allclose(networks(sdata, table_key="cells"), networks(fitted), atol=1e-6)
    with pytest.raises(ValueError, match=r"pass `table_key`.*'cells', 'other'"):
        networks(sdata)
    with pytest.raises(KeyError, match="'cells', 'other'"):
        networks(sdata, table_key="cell")
    with pytest.raises(ValueError, match="not an AnnData"):
        networks(fitted, table_key="cells")
    with pytest.raises(ValueError, match="no table"):
        networks(sd.SpatialData())
    with pytest.raises(TypeError, match="Expected an AnnData"):
        networks(fitted.obs)


def test_the_remedy_for_missing_coordinates_works(sdata):
    table = sdata.tables["cells"]
    expected, before = table.obsm.pop("spatial"), fingerprint(table)
    networks(sdata, method="wgcna")
    with pytest.raises(ValueError, match="centroids") as error:
        networks(sdata)
    assert fingerprint(table) == before
    exec(str(error.value).split("\n\n")[1], {"sdata": sdata})
    np.testing.assert_allclose(table.obsm["spatial"], expected)


@pytest.mark.filterwarnings("ignore:Call to deprecated class Scaler")  # ome-zarr's, on import.
def test_spatialdata_saves_the_results(sdata, tmp_path):
    table = read_adata(sdata, "cells")
    table.obs["kind"] = pd.Categorical(KINDS * 600)
    degman(table, split_by="kind", subject_key="subject")
    with pytest.raises(ValueError, match="could not be saved"):
        run(table, key_added="__hidden")
    sdata.write(tmp_path / "study.zarr")
    loaded = sd.read_zarr(tmp_path / "study.zarr", selection=("tables", "shapes")).tables["cells"]
    for key in ("spatialdenet", "degman"):
        pd.testing.assert_frame_equal(*(ssd.get.de_results(each, key) for each in (loaded, table)))
        pd.testing.assert_frame_equal(*(sc.get.rank_genes_groups_df(each, None, key=key) for each in (loaded, table)))


@pytest.fixture
def settings():
    before = {name: getattr(sc.settings, name) for name in ("n_jobs", "verbosity", "logfile")}
    yield sc.settings
    for name, value in before.items():
        setattr(sc.settings, name, value)


def test_threads_follow_scanpy(settings, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    for setting, expected in [(1, 8), (3, 3), (-1, 8), (-2, 7)]:
        settings.n_jobs = setting
        assert (resolve_n_jobs(None), resolve_n_jobs(2), resolve_n_jobs(-1)) == (expected, 2, 8)


def test_messages_follow_scanpy_unless_our_logger_has_a_level(settings, caplog, tmp_path):
    def say(when):
        logger.info("%s: %d%% news", when, 5)
        logger.warning("%s: warning", when)

    say("default")
    with (tmp_path / "log").open("w") as file:
        settings.logfile = file
        for verbosity in ("error", "info"):
            settings.verbosity = verbosity
            say(verbosity)
        with caplog.at_level(logging.WARNING, "scspatialde"):
            say("own")
    assert (tmp_path / "log").read_text().splitlines() == ["info: 5% news", "WARNING: info: warning"]
    assert caplog.messages == ["default: warning", "own: warning"]


def test_nothing_slow_is_imported_until_it_is_needed():
    script = """
import sys, anndata, numpy
before = set(sys.modules)
import scspatialde
from scspatialde._data import options
options.read_adata(anndata.AnnData(numpy.ones((1, 1))), None), options.resolve_n_jobs(None), options.logger.info("")
print(*set(sys.modules) - before)
"""
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    slow = {"scanpy", "squidpy", "spatialdata", "matplotlib", "sklearn", "scipy.stats", "lifelines", "arviz_stats"}
    assert "scspatialde.pl" in imported
    assert not slow & imported
