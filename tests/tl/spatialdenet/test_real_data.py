"""Public data sets, which are not part of the project. These tests are skipped where the files are absent."""

import pytest
from helpers import load, run


@pytest.mark.parametrize(
    ("name", "condition", "reference", "most_hits"),
    [
        ("ra_synovium", "condition", "seronegative", 30),
        ("her2st_breast", "node_status", "negative", 5),
        ("selaginella_root_binned", "condition", "day0", 20),
        ("merfish_hypothalamus", "subject", "animal1", 1),
    ],
)
def test_genes_converge_and_weak_contrasts_stay_weak(name, condition, reference, most_hits):
    table = run(load(name), condition, reference=reference, library_key="sample")
    assert (table["status"] == "not_converged").mean() < 0.01
    assert table["pval"].notna().mean() > 0.95
    assert (table["padj"] < 0.05).sum() <= most_hits


def test_markers_of_inhibitory_neurons():
    adata = load("merfish_hypothalamus")
    neurons = adata.obs["cell_type"].isin(["Excitatory", "Inhibitory"])
    table = run(adata, "cell_type", reference="Excitatory", library_key="sample", mask_obs=neurons)
    assert table.loc["Gad1", "log2fc"] > 1
    assert table.loc["Slc17a6", "log2fc"] < -1
    assert table.loc[["Gad1", "Slc17a6"], "padj"].max() < 0.01


def test_markers_of_cortical_layers_show_in_the_unadjusted_test():
    table = run(load("starmap_mpfc"), "domain", reference=4, library_key="sample")
    assert (table["status"] == "not_converged").mean() < 0.01
    markers = table[table["contrast"] == "2 vs 4"].loc[["Cux2", "Foxp2", "Ctgf", "Pcp4"]]
    assert (markers["unadjusted_log2fc"] * [1, -1, -1, -1] > 1).all()
    assert markers["unadjusted_padj"].max() < 0.01


def test_markers_of_invasive_cancer_show_within_patients():
    adata = load("her2st_breast")
    adata = adata[
        adata.obs["pathology"].notna() & ~adata.obs["pathology"].isin(["undetermined", "cancer in situ"])
    ].copy()
    adata.obs["invasive"] = adata.obs["pathology"] == "invasive cancer"
    markers = run(adata, "invasive", reference=False, library_key="sample").loc[["ERBB2", "GRB7"]]
    assert (markers["unadjusted_log2fc"] > 0.3).all()
    assert markers["unadjusted_padj"].max() < 0.05


def test_markers_of_infiltrates_show_within_patients():
    adata = load("ra_synovium")
    adata.obs["infiltrate"] = adata.obs["annotation"] == "Infiltrate"
    markers = run(adata, "infiltrate", reference=False, library_key="sample").loc[["MS4A1", "CXCL13", "LTB"]]
    assert (markers["unadjusted_log2fc"] > 1).all()
    assert markers["unadjusted_padj"].max() < 0.01
