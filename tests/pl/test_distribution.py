import io

import numpy as np
import pytest
from helpers import degman

import scspatialde as ssd


def test_bars_are_the_histograms_and_lines_the_laws():
    adata = ssd.datasets.cell_study(
        n_subjects=1, n_cells=5000, n_genes=8, de_fraction=1, changes="detection", subject_sd=0
    )
    degman(adata, match_depth=False)
    ax = ssd.pl.distribution(adata, gene := adata.var_names[adata.X.sum(axis=0).argmax()], show=False)
    levels = np.rint(np.log2(adata[:, gene].X.toarray().reshape(2, -1) + 1)).astype(int)
    for level, bars, line in zip(levels, ax.containers, ax.lines, strict=True):
        shares = np.bincount(level, minlength=levels.max() + 1) / 5000
        np.testing.assert_allclose(bars.datavalues, shares)
        np.testing.assert_allclose(line.get_ydata(), shares, atol=0.025)
    assert [label.get_text() for label in ax.get_xticklabels()][:4] == ["0", "1", "2", "5"]
    assert "detection" in ax.get_title()


@pytest.mark.parametrize("variant", ["default", "published"])
def test_any_gene_of_any_comparison_can_be_drawn(cells, variant):
    cells.obs["condition"] = cells.obs["condition"].astype(str).mask(np.arange(360) % 3 == 0, r"$\bad{$")
    cells.obs["type"] = np.where(np.arange(360) == 0, "lone", "_T$")
    cells.X = cells.X.multiply(np.arange(80) > 0).tocsr()
    degman(cells, split_by="type", variant=variant)
    for gene in ("gene0", "gene1"):
        ax = ssd.pl.distribution(cells, gene, split="_T$", contrast=r"$\bad{$", show=False)
        ax.figure.savefig(io.BytesIO())
        assert ax.get_legend().get_texts()[1].get_text().startswith(r"$\bad{$ (119 cells")
    with pytest.raises(ValueError, match="too_few_cells"):
        ssd.pl.distribution(cells, "gene1", split="lone", contrast="treated")


def test_the_volcano_colours_the_hits(cells):
    hits = degman(cells, min_distance=0.2, fdr=0.01)["hit"].sum()
    ax = ssd.pl.volcano(cells, "degman", show=False)
    assert sum(len(points.get_offsets()) for points in ax.collections[1:]) == hits > 0


def test_each_plot_asks_for_its_own_tool(cells, fitted):
    with pytest.raises(KeyError, match=r"tl\.degman"):
        ssd.pl.distribution(cells, "gene0")
    with pytest.raises(ValueError, match=r"needs results of `tl\.degman`"):
        ssd.pl.distribution(fitted, "gene0", key="spatialdenet")
    degman(cells)
    with pytest.raises(ValueError, match=r"needs results of `tl\.spatialdenet`"):
        ssd.pl.gene(cells, "gene0", key="degman")
