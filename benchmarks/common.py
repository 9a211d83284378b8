"""Running our methods, scoring them against the truth, and printing Markdown tables."""

import logging

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

import scspatialde as ssd

logging.getLogger("scspatialde").setLevel(logging.ERROR)


def ours(adata: AnnData, **options: object) -> pd.DataFrame:
    """Run SpatialDENet on a study with the simulators' column names."""
    ssd.tl.spatialdenet(
        adata, "condition", reference="control", subject_key="subject", library_key="section", **options
    )
    return ssd.get.de_results(adata).set_index("gene")


def degman(adata: AnnData, **options: object) -> pd.DataFrame:
    """Run DEGman on a simulated study, by default with cells as the replicates."""
    ssd.tl.degman(adata, "condition", **{"reference": "control", "subject_key": None} | options)
    return ssd.get.de_results(adata, "degman").set_index("gene")


def score(pval: pd.Series, truth: pd.DataFrame, prefix: str = "") -> dict[str, float]:
    """Power and false discovery proportion at an FDR of 0.05, and the share of unchanged genes with p < 0.05."""
    tested = pval.dropna()
    if tested.empty:
        return {}
    changed = truth.loc[tested.index, "is_de"].to_numpy()
    called = stats.false_discovery_control(tested) < 0.05
    return {
        f"{prefix}power": (called & changed).sum() / (truth["is_de"].sum() or np.nan),
        f"{prefix}FDR": (called & ~changed).sum() / max(called.sum(), 1),
        f"{prefix}null p<0.05": (tested[~changed] < 0.05).mean(),
    }


def coverage(table: pd.DataFrame, truth: pd.DataFrame) -> float:
    """Share of the tested genes whose 95% interval holds the true effect."""
    return truth["log2fc"].between(table["log2fc_low"], table["log2fc_high"])[table["pval"].notna()].mean()


def print_table(rows: dict[str, list[dict[str, float]]], heading: str) -> None:
    """Print the mean of each row's runs."""
    means = pd.DataFrame({name: pd.DataFrame(runs).mean() for name, runs in rows.items()}).T
    means = means[list(max((run for runs in rows.values() for run in runs), key=len))]
    print(f"| {heading} | {' | '.join(means.columns)} |\n{'|---' * (means.shape[1] + 1)}|")
    for name, values in means.iterrows():
        print(f"| {name} | {' | '.join('' if np.isnan(value) else f'{value:.3f}' for value in values)} |")
