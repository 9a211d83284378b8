from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from .._data.cohort import check_networks, check_size, make_cohort
from .._data.labels import label_text


def cohort_from_networks(
    networks: Sequence[ArrayLike] | np.ndarray, *, subjects: Sequence[object], genes: Sequence[object]
) -> AnnData:
    """Make a cohort from any symmetric matrices, one for each subject.

    Parameters
    ----------
    networks
        An array of subjects by genes by genes, or a list of matrices. DataFrames are aligned to ``genes`` by their
        labels. The diagonals may hold anything; they are set to 0 where they are not finite.
    subjects
        The subjects' names, in the order of ``networks``.
    genes
        The names of the rows and columns.

    Returns
    -------
    An AnnData of subjects by genes, with a copy of the networks in ``obsm["network"]`` and no ``X``.

    Examples
    --------
    >>> import numpy as np
    >>> import scspatialde as ssd
    >>> networks = [np.corrcoef(cells) for cells in np.random.default_rng(0).normal(size=(2, 3, 100))]
    >>> cohort = ssd.pp.cohort_from_networks(networks, subjects=["p1", "p2"], genes=["CD3", "CD8", "CD20"])
    >>> ssd.get.networks(cohort[:, ["CD8", "CD3"]]).shape
    (2, 2, 2)
    """
    subject_names, gene_names = _names(subjects, "subjects"), _names(genes, "genes")
    check_size(len(subject_names), len(gene_names))
    if len(networks) != len(subject_names):
        raise ValueError(f"There are {len(networks)} networks for {len(subject_names)} subjects. Give one for each.")
    stacked = np.empty((len(subject_names), len(gene_names), len(gene_names)))
    for subject, network, target in zip(subject_names, networks, stacked, strict=True):
        target[:] = _aligned(network, subject, gene_names)
        np.fill_diagonal(target, np.nan_to_num(np.diagonal(target), posinf=0, neginf=0))
    check_networks(stacked, subject_names)
    obs, var = pd.DataFrame(index=subject_names), pd.DataFrame(index=gene_names)
    return make_cohort(stacked, obs, var, None, {"method": None})


def _names(labels: Sequence[object], argument: str) -> pd.Index:
    names = pd.Index([label_text(label) for label in labels], dtype=object)
    if names.empty or not names.is_unique:
        repeated = names[names.duplicated()].unique()[:5].tolist()
        raise ValueError(f"`{argument}` must be distinct names. Of the {len(names)} given, these repeat: {repeated}.")
    return names


def _aligned(network: Any, subject: str, genes: pd.Index) -> np.ndarray:
    if isinstance(network, pd.DataFrame) and not isinstance(network.columns, pd.RangeIndex):
        network = network.rename(index=label_text, columns=label_text)
        if missing := genes.difference(network.index.intersection(network.columns)).tolist():
            raise ValueError(f"The network of {subject!r} has no row or no column for the genes {missing[:5]}.")
        network = network.loc[genes, genes]
    matrix = np.asarray(sparse.csr_array(network).toarray() if sparse.issparse(network) else network, dtype=np.float64)
    if matrix.shape != (len(genes), len(genes)):
        raise ValueError(
            f"The network of {subject!r} has the shape {matrix.shape}, and there are {len(genes)} genes. Every network "
            "needs a row and a column for each gene."
        )
    return matrix
