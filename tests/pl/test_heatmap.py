from itertools import combinations
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import degman
from matplotlib.colors import to_hex
from scipy.stats import zscore

import scspatialde as ssd


def drawn(ax):
    return [label.get_text() for label in ax.get_yticklabels()], np.hstack([each.get_array() for each in ax.images])


def test_subjects_are_what_the_test_compared_and_hits_cluster(fitted, baseline):
    fitted.uns["condition_colors"] = ["#111111", "#eeee00"]
    genes, values = drawn(ax := ssd.pl.heatmap(fitted))
    assert set(genes) == set(baseline.index[baseline["padj"] < 0.05])
    expected = [ssd.get.subject_expression(fitted, gene)["adjusted"] for gene in genes]
    np.testing.assert_allclose(values, zscore(expected, axis=1), atol=1e-4)
    assert np.count_nonzero(np.diff(np.sign(baseline.loc[genes, "log2fc"]))) == 1
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == ["#111111", "#eeee00"]


@pytest.mark.parametrize("by", ["subject", "cell"])
def test_degman_is_drawn_from_the_cells(cells, by):
    degman(cells, subject_key="subject", reference="treated")
    genes, values = drawn(ssd.pl.heatmap(cells, "degman", genes=["gene7", "gene2", "gene5"], by=by))
    counts = pd.DataFrame(cells.X.toarray(), cells.obs_names, cells.var_names).iloc[np.r_[180:360, :180]]
    scaled = counts[genes].div(counts.sum(axis=1), axis=0) * counts.sum(axis=1).median()
    if by == "subject":
        scaled = scaled.groupby(cells.obs["subject"].astype(str), sort=False).mean()
    np.testing.assert_allclose(values, zscore(np.log1p(scaled.to_numpy(dtype=float))).T, atol=1e-4)


def test_labels_do_not_touch_on_small_axes(fitted):
    figure, ax = plt.subplots(figsize=(3, 3), layout="constrained")
    assert ssd.pl.heatmap(fitted, genes=fitted.var_names, by="cell", ax=ax) is ax
    figure.canvas.draw()
    assert drawn(ax)[1].shape == (80, 1000)
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) > 5
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_errors_name_the_remedy(cells, fitted, baseline):
    with pytest.raises(KeyError, match=r"tl\.degman"):
        ssd.pl.heatmap(cells, "degman")
    with pytest.raises(KeyError, match="nearest"):
        ssd.pl.heatmap(fitted, genes="Gene3")
    with pytest.raises(ValueError, match=f"no hits.*{baseline['pval'].idxmin()}"):
        ssd.pl.heatmap(fitted, fdr=0)
    degman(cells, variant="published", n_permutations=20)
    with pytest.raises(ValueError, match="by='cell'"):
        ssd.pl.heatmap(cells, "degman", genes="gene1", by="subject")
    assert not plt.get_fignums()


def test_the_first_stored_format_is_drawn():
    adata = ad.read_h5ad(Path(__file__).parents[1] / "stored" / "genes_format1.h5ad")
    assert len(drawn(ssd.pl.heatmap(adata, "degman", split="T/NK", genes=3, fdr=1))[0]) == 3
    assert "gene1 " in ssd.pl.tissue_network(adata, "gene1", sections=[]).figure.axes[-1].get_ylabel()
    assert ssd.pl.gene(adata, "gene1", max_sections=1).get_ylabel() == "log$_2$ counts per cell"
    assert ssd.get.rank_genes_groups(adata, "degman")["names"].dtype.names == ("B", "T/NK")
