"""Run SpatialDENet, print the top genes and save a figure: on a simulated study, or on your own h5ad file."""

import argparse
import sys
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt

import scspatialde as ssd

SHOWN = ["gene", "log2fc", "log2fc_low", "log2fc_high", "pval", "padj", "unadjusted_log2fc", "status"]


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("h5ad", nargs="?", type=Path, help="raw counts with obsm['spatial']; leave out to simulate")
    parser.add_argument("--condition", help="column of obs with the conditions")
    parser.add_argument("--reference", help="the condition that the others are compared with")
    parser.add_argument("--subject", help="column of obs with the animal or patient")
    parser.add_argument("--library", help="column of obs with the section")
    parser.add_argument("--layer", help="layer with the counts, if they are not in X")
    parser.add_argument("--figure", type=Path, default=Path("quickstart.png"), help="default: %(default)s")
    parser.add_argument("--table", type=Path, help="also write all results to this CSV file")
    arguments = parser.parse_args()

    simulated = {"condition": "condition", "reference": "control", "subject": "subject", "library": "section"}
    missing = [name for name in simulated if getattr(arguments, name) is None]
    if arguments.h5ad is None:
        vars(arguments).update({name: simulated[name] for name in missing})
    elif missing:
        parser.error(f"with a file, also give --{', --'.join(missing)}")
    for path in (arguments.figure, arguments.table):
        if path is not None and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if arguments.figure.suffix.lower()[1:] not in plt.FigureCanvasBase.get_supported_filetypes():
        parser.error("--figure must end in an image type, such as .png, .pdf or .svg")
    return arguments


def main() -> None:
    """Fit, print and plot."""
    arguments = parse_arguments()
    try:
        adata = ad.read_h5ad(arguments.h5ad) if arguments.h5ad else ssd.datasets.tissue_study(region_imbalance=1)
        print(f"Fitting {adata.n_vars:,} genes in {adata.n_obs:,} cells. The first run also compiles the model.")
        ssd.tl.spatialdenet(
            adata,
            arguments.condition,
            reference=arguments.reference,
            subject_key=arguments.subject,
            library_key=arguments.library,
            layer=arguments.layer,
        )
    except KeyError as error:
        sys.exit(f"error: {error.args[0]}")
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"error: {error}")

    results = ssd.get.de_results(adata, "spatialdenet")
    tested = results.dropna(subset="pval")
    for contrast, table in tested.groupby("contrast", sort=False):
        print(f"\n{contrast}: {(table['padj'] < 0.05).sum()} of {len(table)} tested genes differ at an FDR of 0.05")
        print(table.nsmallest(10, "pval")[SHOWN].to_string(index=False, float_format="{:.3g}".format))
    if arguments.table:
        results.to_csv(arguments.table, index=False)

    best = tested.loc[tested["pval"].idxmin()]
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.8), width_ratios=(3, 2), layout="constrained")
    ssd.pl.gene(adata, best["gene"], ax=right)
    ssd.pl.volcano(adata, contrast=best["contrast"], ax=left)
    figure.savefig(arguments.figure, dpi=150)
    print(f"\nSaved {arguments.figure}")


if __name__ == "__main__":
    main()
