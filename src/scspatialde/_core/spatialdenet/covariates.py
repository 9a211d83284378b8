"""Prepare covariates that differ from cell to cell."""

import numpy as np

from ..types import Floats, Ints

MAX_CLUSTERS = 32
#: Clusters are split until each covariate has at most this share of its variance left within them.
UNEXPLAINED = 0.04


def whiten(covariates: Floats) -> Floats:
    """Return uncorrelated columns of variance 1 that span the covariates, so that one prior suits any coding.

    Directions without variance, such as the sum of proportions, are dropped.
    """
    standard = _standardise(covariates)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    kept = variances > 1e-6
    return standard @ (axes[:, kept] / np.sqrt(variances[kept]))


def cluster_cells(covariates: Floats) -> Ints:
    """Divide the cells into a few clusters of alike covariates, which a node's cells can then share.

    The cluster and covariate with the largest sum of squares is cut at its mean, again and again.
    """
    standard, cluster = _standardise(covariates), np.zeros(len(covariates), dtype=np.int64)
    squares = np.zeros((MAX_CLUSTERS, standard.shape[1]))
    squares[0] = len(standard)
    for new in range(1, MAX_CLUSTERS):
        if (squares.sum(axis=0) <= UNEXPLAINED * len(standard)).all():
            break
        old, column = np.unravel_index(squares.round(6).argmax(), squares.shape)
        inside = np.flatnonzero(cluster == old)
        high = standard[inside, column] > standard[inside, column].mean()
        cluster[inside[high]] = new
        for label, cells in [(int(old), inside[~high]), (new, inside[high])]:
            squares[label] = standard[cells].var(axis=0) * len(cells)
    return cluster


def _standardise(covariates: Floats) -> Floats:
    varying = covariates[:, np.ptp(covariates, axis=0) > 0]
    return (varying - varying.mean(axis=0)) / varying.std(axis=0)
