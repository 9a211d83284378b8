from itertools import combinations

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import run
from matplotlib.colors import to_hex

import scspatialde as ssd


def test_volcano_draws_each_gene_and_names_the_hits_apart(fitted, baseline):
    ax = ssd.pl.volcano(fitted)
    points = np.vstack([each.get_offsets() for each in ax.collections])
    expected = np.column_stack([baseline["log2fc"], -np.log10(baseline["pval"])])
    np.testing.assert_allclose(points[points[:, 0].argsort()], expected[expected[:, 0].argsort()])
    hits = baseline.index[baseline["padj"] < 0.05]
    assert len(ax.collections[0].get_offsets()) == len(baseline) - len(hits)
    assert {text.get_text() for text in ax.texts} == set(hits)
    assert len(hits) > 2
    ax.figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in ax.texts], 2))


@pytest.mark.parametrize("color", ["expression", "field"])
def test_gene_draws_subjects_beside_sections(fitted, color):
    fitted.uns["condition_colors"] = ["#111111", "#eeee00"]
    ax = ssd.pl.gene(fitted, "gene3", color=color, max_sections=2)
    points = ax.collections[-1]
    np.testing.assert_allclose(points.get_offsets()[:, 1], ssd.get.subject_expression(fitted, "gene3")["adjusted"])
    assert [to_hex(each) for each in points.get_facecolors()] == ["#111111"] * 3 + ["#eeee00"] * 3
    panels = {each.get_title(): each for each in ax.get_figure(root=True).axes if each is not ax and each.get_title()}
    assert list(panels) == ["control1.1", "control2.1", "treated1.1", "treated2.1"]
    np.testing.assert_allclose(panels["control2.1"].collections[0].get_offsets(), fitted.obsm["spatial"][400:800])


def test_gene_on_given_axes_and_after_normalising(fitted):
    figure, ax = plt.subplots()
    assert ssd.pl.gene(fitted, "gene3", ax=ax) is ax
    assert figure.axes == [ax]
    fitted.X = fitted.X.log1p()
    assert ssd.pl.gene(fitted, "gene3").get_figure(root=True).axes[-1].get_ylabel() == "expression as stored"


@pytest.mark.parametrize("variant", ["default", "published"])
def test_labels_stay_text(study, variant):
    broken = r"$\nonsense{$"  # Raises if it is read as mathematics.
    for column in ("condition", "section", "region"):
        study.obs[column] = study.obs[column].cat.rename_categories(lambda name: broken + name)
    study.var_names = broken + study.var_names
    run(study, reference=broken + "control", split_by="region", variant=variant)
    split, gene = broken + "region2", broken + "gene3"
    for ax in (ssd.pl.volcano(study, split=split, labels=gene), ssd.pl.gene(study, gene, split=split)):
        ax.get_figure(root=True).canvas.draw()
        assert broken in ax.get_title()
    ssd.pl.heatmap(study, split=split, genes=gene).figure.canvas.draw()
    color = gene if variant == "default" else "condition"
    ssd.pl.tissue_network(study, color, split=split, sections=broken + "control1.1").figure.canvas.draw()


def test_gene_from_a_backed_file(fitted, tmp_path):
    fitted.write_h5ad(tmp_path / "study.h5ad")
    backed = ad.read_h5ad(tmp_path / "study.h5ad", backed="r")
    assert ssd.pl.gene(backed, "gene3").get_figure(root=True).axes[-1].get_ylabel() == "counts at median depth"
    backed.file.close()


def test_joint_tests_and_contrasts_that_share_a_condition(fitted):
    info, table = fitted.uns["spatialdenet"], fitted.varm["spatialdenet"]
    names = ["treated vs control at day 3", "treated vs control at day 7", "any day"]
    info["comparisons"] = pd.DataFrame(
        {"split": "all", "contrast": names, "reference": ["control"] * 2 + [""], "compared": ["treated"] * 2 + [""]}
    )
    tables = [table, table, table.assign(log2fc=np.nan)]
    fitted.varm["spatialdenet"] = pd.concat([each.add_suffix(f"_{n}") for n, each in enumerate(tables)], axis=1)
    info["samples"] = info["samples"].assign(subject=list("aabccd"), time=[7.0, 3, 3] * 2)
    for contrast in (None, "treated"):
        with pytest.raises(ValueError, match=r"pass one.*day 3.*day 7"):
            ssd.pl.volcano(fitted, contrast=contrast)
    with pytest.raises(ValueError, match="joint test"):
        ssd.pl.volcano(fitted, contrast="any day")
    assert ssd.get.de_scores(fitted).index.tolist() == names[:2]

    ax = ssd.pl.gene(fitted, "gene3", max_sections=0)
    assert [label.get_text() for label in ax.get_xticklabels()] == [
        "control\n3",
        "control\n7",
        "treated\n3",
        "treated\n7",
    ]
    assert ax.collections[-1].get_offsets()[:, 0].round().tolist() == [1, 0, 0, 3, 2, 2]
    assert "any day: padj" in ax.get_title()
    ax = ssd.pl.heatmap(fitted, contrast="any day")
    assert [label.get_text() for label in ax.get_xticklabels()][:3] == ["a, 3", "b, 3", "a, 7"]


def test_doses_of_intensities_in_a_region(fitted):
    info, doses = fitted.uns["spatialdenet"], ["10", "2", "0.5", "100", "0", "20"]
    fitted.obs["condition"] = np.repeat(np.array(doses, dtype=float), 400)
    info["params"]["family"] = "lognormal"
    info["comparisons"] = info["comparisons"].assign(split="edge", contrast="dose", reference="", compared="")
    info["samples"] = info["samples"].assign(split="edge", condition=doses)
    ax = ssd.pl.gene(fitted, "gene3")
    assert [label.get_text() for label in ax.get_xticklabels()] == sorted(doses, key=float)
    assert ax.get_title().startswith("gene3 in edge\ndose: ")
    assert (ax.get_ylabel(), ax.get_figure(root=True).axes[-1].get_ylabel()) == ("log$_2$ intensity", "intensity")
    with pytest.raises(ValueError, match="by='subject'"):
        ssd.pl.heatmap(fitted, by="cell")


def test_errors_name_the_choices(study):
    with pytest.raises(KeyError, match=r"tl\.spatialdenet"):
        ssd.pl.volcano(study)
    study.obs["condition"] = np.where(study.obs["subject"] == "treated1", "other", study.obs["condition"])
    run(study)
    with pytest.raises(ValueError, match="other vs control"):
        ssd.pl.volcano(study)
    assert ssd.pl.volcano(study, contrast="other").get_title() == "other vs control"
    with pytest.raises(KeyError, match="nearest"):
        ssd.pl.gene(study, "Gene3")
    with pytest.raises(TypeError, match="one gene"):
        ssd.pl.gene(study, ["gene3", "gene4"])
    study.obs["condition"] = "renamed"
    with pytest.raises(ValueError, match="renaming"):
        ssd.pl.gene(study, "gene3")
    assert len(plt.get_fignums()) == 1
