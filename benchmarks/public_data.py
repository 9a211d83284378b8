"""What the two DE tools find in public data sets, beside the genes that are known to change there."""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

import scspatialde as ssd

logging.getLogger("scspatialde").setLevel(logging.ERROR)
FDR = 0.05
SECTIONS = {"subject_key": "subject", "library_key": "sample"}


def print_rows(header: str, rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table."""
    print(f"\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def effects(table: pd.DataFrame, genes: Iterable[str], prefix: str = "") -> str:
    """List the genes' log2 fold changes, with hits in bold."""
    rows = table.set_index("gene").loc[list(genes), [f"{prefix}log2fc", f"{prefix}padj"]]
    return ", ".join(f"**{gene} {x:.1f}**" if padj < FDR else f"{gene} {x:.1f}" for gene, x, padj in rows.itertuples())


def sizes(table: pd.DataFrame) -> list[str]:
    """Count the tested genes and the hits."""
    return [f"{table['pval'].count():,}", f"{(table['padj'] < FDR).sum():,}"]


def between_subjects(name: str, adata: ad.AnnData, condition: str, **options: object) -> list[object]:
    """Test, and audit the test."""
    ssd.tl.spatialdenet(adata, condition, **SECTIONS | options)
    ssd.tl.audit(adata)
    table, power = ssd.get.de_results(adata), ssd.get.audit(adata, "power").set_index("log2fc")["power"]
    rate = ssd.get.audit(adata, "false_positives")["false_positive_rate"].mean()
    return [name, *sizes(table), f"{rate:.3f}", f"{power[1]:.2f}", f"{power[2]:.2f}"]


def within_subjects(
    name: str, adata: ad.AnnData, column: str, sides: tuple[str, str], genes: list[str]
) -> list[object]:
    """Compare two labels of the cells: the first of the ``sides`` with the second."""
    ssd.tl.spatialdenet(adata, column, reference=sides[1], **SECTIONS, mask_obs=adata.obs[column].isin(sides))
    table = ssd.get.de_results(adata)
    return [name, *sizes(table), effects(table, genes), effects(table, genes, "unadjusted_")]


def degman(adata: ad.AnnData, reference: object, subject_key: str | None, **options: object) -> pd.DataFrame:
    """Compare the conditions."""
    ssd.tl.degman(adata, "condition", reference=reference, subject_key=subject_key, **options)
    return ssd.get.de_results(adata, "degman")


def tissues(folder: Path) -> None:
    """Print SpatialDENet's tables."""
    names = ["her2st_breast", "ra_synovium", "selaginella_root_binned", "merfish_hypothalamus", "starmap_mpfc"]
    breast, joints, roots, brain, cortex = (ad.read_h5ad(folder / f"{name}.h5ad") for name in names)
    joints.obs["part"] = np.where(joints.obs["annotation"] == "Infiltrate", "infiltrate", "rest")
    paired = [
        (
            "Breast: invasive cancer v connective tissue",
            breast,
            "pathology",
            ("invasive cancer", "connective tissue"),
            ["ERBB2", "GRB7"],
        ),
        ("Synovium: infiltrates v the rest", joints, "part", ("infiltrate", "rest"), ["MS4A1", "CXCL13", "LTB"]),
        (
            "Hypothalamus: inhibitory v excitatory",
            brain,
            "cell_type",
            ("Inhibitory", "Excitatory"),
            ["Gad1", "Slc17a6"],
        ),
        ("Cortex: domain 2 v 4", cortex, "domain", ("2", "4"), ["Cux2", "Foxp2", "Ctgf", "Pcp4"]),
    ]
    print_rows("Comparison | Genes | Hits | Markers | Markers, unadjusted", (within_subjects(*row) for row in paired))

    mibi = ad.read_h5ad(folder / "keren_tnbc_mibi.h5ad")
    clinical = pd.read_csv(folder / "keren_tnbc_clinical.csv", index_col="patient")
    mibi.obs = mibi.obs.join(clinical[["architecture", "age"]], on="patient")
    intensities = {"subject_key": "patient", "library_key": "image", "family": "lognormal", "covariates": ["age"]}
    mibi = mibi[mibi.obs["architecture"].isin(["compartmentalized", "mixed"])].copy()
    rows = [
        between_subjects("Breast: node-positive v negative", breast, "node_status", reference="negative"),
        between_subjects("Synovium: seropositive v negative", joints, "condition", reference="seronegative"),
        between_subjects("Roots: day 3 v day 0", roots, "condition", reference="day0"),
        between_subjects("MIBI: compartmentalized v mixed", mibi, "architecture", reference="mixed", **intensities),
    ]
    print_rows("Comparison | Genes | Hits | null p<0.05 | Power, twofold | Power, fourfold", rows)


def single_cells(folder: Path) -> None:
    """Print DEGman's table."""
    names = ["kang_ifnb", "glioblastoma_panobinostat", "islam_es_mef", "grun_pool_split"]
    blood, tumours, stem, aliquots = (ad.read_h5ad(folder / f"{name}.h5ad") for name in names)
    rows = [
        [f"Blood, interferon: {split}", *sizes(table), effects(table, ["ISG15", "IFIT1", "MX1", "IFI6"])]
        for split, table in degman(blood, "ctrl", "subject", split_by="cell_type").groupby("split")
    ]
    table = degman(tumours, "ctrl", "subject")
    rows.append(["Glioblastoma, panobinostat", *sizes(table), effects(table, ["MT1X", "MT2A", "MT1G"])])

    table, listed = degman(stem, "MEF", None), stem.var["gold_top1000"].to_numpy(dtype=bool)
    shares = [(table["padj"][genes] < FDR).mean() for genes in (listed, ~listed)]
    note = f"{shares[0]:.0%} of the {listed.sum():,} listed genes are hits, and {shares[1]:.0%} of the others"
    rows.append(["Stem cells v fibroblasts", *sizes(table), note])

    aliquots = aliquots[(aliquots.obs["kind"] == "pool_and_split") & (aliquots.obs["condition"] == "2i")].copy()
    aliquots.obs["condition"] = np.random.default_rng(0).permutation(aliquots.n_obs) % 2
    rows.append(["Random halves of pooled RNA", *sizes(degman(aliquots, 0, None)), "None should change"])
    print_rows("Comparison | Genes | Hits | Markers", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/public-data.md lists")
    folder = parser.parse_args().folder
    tissues(folder)
    single_cells(folder)
