import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import fingerprint, run
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import scspatialde as ssd
from scspatialde._core.network.partition import _components, cut_section


def nodes_of(adata, **options):
    ssd.pp.tissue_network(adata, library_key="section", **options)
    return adata.obs[options.get("key_added", "tissue_network")]


def squidpy_graph(adata, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import squidpy as sq

        sq.gr.spatial_neighbors_knn(adata, **options)
    return adata.obsp["spatial_connectivities"]


def assert_connected(graph, node):
    i, j = graph.nonzero()
    inside = sparse.csr_array((node[i] == node[j], (i, j)), shape=graph.shape)
    inside.eliminate_zeros()
    assert connected_components(inside, directed=False)[0] == len(set(node))


@given(st.integers(0, 1000), st.integers(1, 30), st.sampled_from(["square", "spiral"]))
def test_nodes_are_connected_and_cover_the_section(seed, n_nodes, shape):
    rng = np.random.default_rng(seed)
    xy = rng.random((600, 2))
    if shape == "spiral":
        angle = np.linspace(3, 15, 600)
        xy += angle[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    graph = kneighbors_graph(xy, 10)
    node = cut_section(xy, np.array(graph.nonzero()), n_nodes)
    assert set(node) == set(range(n_nodes))
    assert_connected(graph, node)


def test_nodes_follow_squidpys_graph_inside_one_section(study):
    node = nodes_of(study)
    assert (study.obs.groupby(node, observed=True)["section"].nunique() == 1).all()
    assert_connected(squidpy_graph(study, library_key="section"), node.cat.codes.to_numpy())

    stored = study.uns["tissue_network"]
    links = stored["connectivities"]
    assert (links != links.T).nnz == 0
    assert not links.diagonal().any()
    assert links.sum(axis=1).min() >= 8
    assert connected_components(links)[0] == 1
    assert stored["nodes"]["n_cells"].to_dict() == node.value_counts().to_dict()


def test_the_users_graph_is_used(study):
    x = study.obsm["spatial"][:, 0]
    side = x > np.quantile(x, 0.37)
    built = nodes_of(study)
    graph = squidpy_graph(study, library_key="section", n_neighs=10).tocoo()
    graph.data *= side[graph.row] == side[graph.col]
    study.obsp["spatial_connectivities"] = graph.tocsr()
    assert pd.Series(side).groupby(built.to_numpy()).nunique().max() == 2
    assert pd.Series(side).groupby(nodes_of(study).to_numpy()).nunique().max() == 1


@pytest.mark.parametrize("fault", ["across sections", "isolated cells", "empty"])
def test_a_faulty_graph_still_gives_every_cell_a_node_of_its_section(study, fault):
    expected = nodes_of(study).nunique()
    graph = squidpy_graph(study, library_key=None if fault == "across sections" else "section")
    kept = sparse.diags(
        {"isolated cells": np.arange(study.n_obs) % 50 > 0, "empty": np.zeros(study.n_obs)}.get(
            fault, np.ones(study.n_obs)
        )
        * 1.0
    )
    study.obsp["spatial_connectivities"] = (kept @ graph @ kept).tocsr()
    node = nodes_of(study)
    assert node.notna().all()
    assert (study.obs.groupby(node, observed=True)["section"].nunique() == 1).all()
    assert node.nunique() == pytest.approx(expected, rel=0.2)


def test_no_node_spans_two_distant_cores(study):
    core = np.arange(study.n_obs) % 400 < 57
    study.obsm["spatial"][core] += 1e5
    assert pd.Series(core).groupby(nodes_of(study).to_numpy()).nunique().max() == 1


def test_cells_at_one_position_share_a_node(study):
    study.obsm["spatial"] = np.round(study.obsm["spatial"] / 40)
    node = nodes_of(study)
    assert node.groupby([study.obs["section"], *study.obsm["spatial"].T], observed=True).nunique().max() == 1
    assert node.nunique() > 60


@pytest.mark.parametrize(
    "move",
    [
        lambda xy, _: 1000 * xy + 1e7,
        lambda xy, _: xy @ np.array([[0.6, -0.8], [0.8, 0.6]]),
        lambda xy, _: np.column_stack([xy, np.zeros(len(xy))]),
        lambda xy, index: pd.DataFrame(xy, index=index, columns=["x", "y"]),
    ],
)
def test_nodes_are_free_of_units_and_rotation(study, move):
    before = nodes_of(study)
    study.obsm["spatial"] = move(study.obsm["spatial"], study.obs_names)
    assert adjusted_rand_score(before, nodes_of(study)) > 0.98


def test_shallow_or_small_sections_get_fewer_nodes_but_enough_to_resolve_regions():
    def n_nodes(**settings):
        return nodes_of(ssd.datasets.tissue_study(n_genes=100, **settings)).nunique() / 8

    assert n_nodes(n_cells=1000) == pytest.approx(36, abs=1)
    assert n_nodes(n_cells=250) == pytest.approx(25, abs=1)
    assert n_nodes(n_cells=100) == pytest.approx(20, abs=1)
    assert n_nodes(n_cells=1000, mean_count=0.03) == pytest.approx(20, abs=1)
    assert n_nodes(n_cells=20) == pytest.approx(10, abs=1)


def test_links_join_alike_regions_and_ignore_a_strong_treatment():
    adata = ssd.datasets.tissue_study(n_subjects=3, n_cells=1500, n_genes=200)
    counts, treated = adata.X.toarray().astype(int), (adata.obs["condition"] == "treated").to_numpy()
    counts[treated, :50] = np.random.default_rng(0).binomial(counts[treated, :50], 0.25)
    adata.X = counts

    def share_of_links_within(column, variant):
        node = nodes_of(adata, variant=variant, key_added=variant)
        label = adata.obs[column].groupby(node, observed=True).agg(lambda x: x.mode()[0]).to_numpy()
        i, j = adata.uns[variant]["connectivities"].nonzero()
        return (label[i] == label[j]).mean()

    assert share_of_links_within("condition", "published") > 0.95
    assert share_of_links_within("condition", "default") < 0.7
    assert share_of_links_within("region", "default") > 0.8


def test_a_network_is_reused_after_reordering_and_rebuilt_after_subsetting(study):
    nodes_of(study, n_nodes=7)
    study.uns["tissue_network"]["nodes"]["mark"] = 1
    shuffled = study[np.random.default_rng(0).permutation(study.n_obs)].copy()
    run(shuffled)
    assert "mark" in shuffled.uns["tissue_network"]["nodes"]

    subset = study[study.obs["subject"] != "control1"].copy()
    run(subset)
    assert "mark" not in subset.uns["tissue_network"]["nodes"]
    assert subset.obs["tissue_network"].nunique() == 5 * 7


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_nodes": 0}, ValueError, "n_nodes"),
        ({"n_pcs": 2.5}, ValueError, "n_pcs"),
        ({"connectivity_key": "graph"}, KeyError, "No graph"),
        ({"key_added": "region"}, ValueError, "would be lost"),
    ],
)
def test_bad_options_are_refused(study, options, error, message):
    before = fingerprint(study)
    with pytest.raises(error, match=message):
        nodes_of(study, **options)
    assert fingerprint(study) == before


def test_too_many_nodes_are_refused():
    with pytest.raises(ValueError, match="limit is 20,000"):
        nodes_of(ssd.datasets.tissue_study(n_cells=3000, n_genes=5), n_nodes=3000)


@given(st.integers(1, 60), st.integers(0, 80), st.integers(0, 2**32))
def test_components_are_scipys(n_cells, n_edges, seed):
    edges = np.random.default_rng(seed).integers(n_cells, size=(2, n_edges))
    graph = sparse.coo_array((np.ones(n_edges), tuple(edges)), shape=(n_cells, n_cells))
    np.testing.assert_array_equal(_components(edges, n_cells), connected_components(graph, directed=False)[1])
