import numpy as np
from anndata import AnnData

from .._data.cohort import NETWORK_KEY, read_networks


def networks(cohort: AnnData, network_key: str = NETWORK_KEY) -> np.ndarray:
    """Return the subjects' networks for the current genes. ``obsm`` itself does not follow a subset of genes.

    Parameters
    ----------
    cohort
        From :func:`~scspatialde.pp.coexpression` or :func:`~scspatialde.pp.cohort_from_networks`, or a subset of it.
    network_key
        Key of the networks in ``obsm``.

    Returns
    -------
    A new array of subjects by genes by genes, in the order of ``obs_names`` and ``var_names``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.pp.cohort_from_networks([[[1, 0.2], [0.2, 3]]], subjects=["p1"], genes=["a", "b"])
    >>> ssd.get.networks(cohort[:, ["b", "a"]]).tolist()
    [[[3.0, 0.2], [0.2, 1.0]]]
    """
    return np.array(read_networks(cohort, network_key))
