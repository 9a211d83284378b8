import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import scspatialde as ssd


def nodes_drawn(ax, adata):
    """The colour of each node, found by its place."""
    points = ax.collections[1]
    color_at = dict(zip(map(tuple, points.get_offsets().tolist()), points.get_facecolors(), strict=True))
    return [color_at[tuple(place)] for place in adata.uns["tissue_network"]["features"][:, :2].tolist()]


def test_nodes_have_their_conditions_colour_and_all_links_are_drawn(fitted):
    fitted.uns["condition_colors"] = ["#111111", "#eeee00"]
    ax, network = ssd.pl.tissue_network(fitted, "condition"), fitted.uns["tissue_network"]
    expected = np.where(network["nodes"]["section"].str.startswith("control"), "#111111", "#eeee00")
    assert [to_hex(color) for color in nodes_drawn(ax, fitted)] == list(expected)
    assert len(ax.collections[0].get_segments()) == network["connectivities"].nnz // 2
    panels = ax.get_figure(root=True).axes[1:]
    assert [panel.get_title() for panel in panels] == list(fitted.obs["section"].cat.categories)
    cells, centres = panels[1].collections
    np.testing.assert_allclose(cells.get_offsets(), fitted.obsm["spatial"][400:800])
    assert cells.get_rasterized()
    assert len(centres.get_offsets()) == fitted.obs["tissue_network"][400:800].nunique()


def test_a_field_runs_from_blue_to_red(fitted):
    figure, ax = plt.subplots()
    assert ssd.pl.tissue_network(fitted, "gene3", ax=ax) is ax
    red, _, blue, _ = np.transpose(nodes_drawn(ax, fitted))
    field = ssd.get.field(fitted, "gene3")["gene3"]
    clear = field.abs() > 0.05 * field.abs().max()
    assert ((red > blue) == (field > 0))[clear].all()
    assert len(figure.axes) == 2


def test_a_subset_keeps_only_its_nodes(fitted):
    subset = fitted[fitted.obs["condition"] == "treated"]
    ax = ssd.pl.tissue_network(subset, sections="treated2.1")
    assert ax.get_title().startswith(f"{subset.obs['tissue_network'].nunique()} nodes")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["treated1.1", "treated2.1", "treated3.1"]


def test_errors_name_the_remedy(study, fitted):
    with pytest.raises(KeyError, match=r"pp\.tissue_network"):
        ssd.pl.tissue_network(study)
    with pytest.raises(KeyError, match=r"tl\.spatialdenet"):
        ssd.pl.tissue_network(study, "gene3")
    with pytest.raises(KeyError, match=r"nearest are \['condition'"):
        ssd.pl.tissue_network(fitted, "Condition")
    with pytest.raises(KeyError, match=r"control1\.1"):
        ssd.pl.tissue_network(fitted, sections="control1")
    assert not plt.get_fignums()
