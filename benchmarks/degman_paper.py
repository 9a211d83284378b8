"""The DEGman paper's figure 2 and table 1 on its simulation, beside Wilcoxon and edgeR, and the labels of change."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from common import degman, print_table, score
from peers import edger, log_normalised, two_arms, wilcoxon
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score, roc_curve

import scspatialde as ssd

DROPOUTS = np.linspace(0, 1, 11)
DISTANCES = np.linspace(0, 0.5, 11)


def all_pvalues(adata: AnnData) -> dict[str, pd.Series]:
    """Run every method. A gene that is not tested has NaN."""
    return {
        "DEGman": degman(adata)["pval"],
        "DEGman, published": degman(adata, variant="published")["pval"],
        "edgeR": pd.Series(edger(adata.X.toarray().T, two_arms(adata)), adata.var_names),
        "Wilcoxon": wilcoxon(log_normalised(adata)),
    }


def f1(pval: pd.Series, is_de: pd.Series) -> float:
    """F1 of the calls at an FDR of 0.05 among the tested genes."""
    tested = pval.dropna()
    return f1_score(is_de, is_de.index.isin(tested.index[stats.false_discovery_control(tested) < 0.05]))


def main() -> None:
    """Print the tables and save the figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--figure", default="degman_paper.png")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    figure, (roc, by_distance, by_dropout) = plt.subplots(1, 3, figsize=(10, 3.1), layout="constrained")

    adata, rows = ssd.datasets.degman_paper(n_genes=20_000, rng=rng), {}
    is_de = adata.var["is_de"]
    for name, pval in all_pvalues(adata).items():
        evidence = -pval.fillna(1)
        rows[name] = [score(pval, adata.var) | {"F1": f1(pval, is_de), "AUC": roc_auc_score(is_de, evidence)}]
        roc.plot(*roc_curve(is_de, evidence)[:2], label=name)
    print_table(rows, "Method")

    default, published = degman(adata), degman(adata, variant="published", min_distance=0)
    labels = pd.crosstab(adata.var.loc[is_de, "class"], default["change"].where(default["hit"]), normalize="index")
    found = default["hit"].groupby(adata.var["class"], observed=True).mean()
    print_table({name: [{"found": found[name], **row}] for name, row in labels.iterrows()}, "Class")
    after = [f1_score(is_de, default["hit"] & (default["distance"] >= cut)) for cut in DISTANCES]
    before = [f1(published["pval"].where(published["distance_empirical"] >= cut), is_de) for cut in DISTANCES]
    by_distance.plot(DISTANCES, np.transpose([after, before]), marker=".")

    studies = (ssd.datasets.degman_paper(n_genes=4000, dropout=dropout, rng=rng) for dropout in DROPOUTS)
    sweep = [[f1(pval, study.var["is_de"]) for pval in all_pvalues(study).values()] for study in studies]
    by_dropout.plot(DROPOUTS, sweep, marker=".")

    roc.set(xlabel="false positive rate", ylabel="true positive rate")
    by_distance.set(xlabel="min_distance", ylabel="F1", ylim=(0, 1))
    by_dropout.set(xlabel="probability of dropout", ylabel="F1", ylim=(0, 1))
    roc.legend(frameon=False)
    figure.savefig(arguments.figure, dpi=100)


if __name__ == "__main__":
    main()
