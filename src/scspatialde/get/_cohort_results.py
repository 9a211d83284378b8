import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.fits import fitted_genes, read_fit


def coefficients(cohort: AnnData, key: str = "bsnmani") -> pd.DataFrame:
    """Return BSNMani's regression of the outcome.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.bsnmani` ran on.
    key
        The tool's ``key_added``.

    Returns
    -------
    A row for each ``term``. Its ``estimate``, ``se`` and 95% interval from ``low`` to ``high`` are for a rise of one
    ``unit``: a standard deviation of a subnetwork's loading, or 1 of a covariate. Binary outcomes add odds ratios.
    Survival adds hazard ratios, and ``ph_pval``, which is small where the hazards are not proportional.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.bsnmani(cohort, outcome="relapse", covariates=["age", "sex"], n_draws=200)
    >>> ssd.get.coefficients(cohort)["term"].tolist()
    ['subnetwork_1', 'subnetwork_2', 'subnetwork_3', 'age', 'sex: male vs female', 'intercept']
    """
    info = read_fit(cohort, key, "bsnmani")
    if "coefficients" not in info:
        raise ValueError(f"The fit under {key!r} has no outcome. Run `tl.bsnmani` with `outcome`, or with `duration`.")
    return _plain(info["coefficients"])


def subnetworks(cohort: AnnData, key: str = "bsnmani") -> pd.DataFrame:
    """Return each gene's weight in each subnetwork. A subnetwork's edge between two genes is their weights' product.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.bsnmani` ran on, or a subset of it.
    key
        The tool's ``key_added``.

    Returns
    -------
    A row for each ``subnetwork`` and ``gene`` of ``var_names``. The ``weight`` has a ``se``, and a 95% interval from
    ``low`` to ``high``, from resampling the subjects. ``posterior_sd``, ``r_hat`` and ``ess`` describe the chains.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.bsnmani(cohort, n_draws=200)
    >>> top = ssd.get.subnetworks(cohort).query("subnetwork == 'subnetwork_1'").nlargest(5, "weight")
    >>> cohort.var.loc[top["gene"], "module"].nunique()
    1
    """
    info = read_fit(cohort, key, "bsnmani")
    table = info["subnetworks"].assign(gene=np.tile(fitted_genes(cohort, info), info["params"]["n_subnetworks"]))
    wanted = pd.MultiIndex.from_product([table["subnetwork"].unique(), cohort.var_names], names=["subnetwork", "gene"])
    return table.set_index(["subnetwork", "gene"]).reindex(wanted).reset_index()


def performance(cohort: AnnData, key: str = "cross_validate") -> pd.DataFrame:
    """Return the held-out scores of BSNMani and its baselines.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.cross_validate` ran on.
    key
        The tool's ``key_added``.

    Returns
    -------
    A row for each ``model`` and ``metric``: the ``score``, with a 95% interval from ``low`` to ``high``; and for a
    baseline, BSNMani's ``gain`` over it, with ``gain_low`` and ``gain_high``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.cross_validate(cohort, outcome="score", covariates=["age"])
    >>> ssd.get.performance(cohort)["model"].tolist()
    ['bsnmani', 'covariates', 'lasso', 'elastic_net']
    """
    return _plain(read_fit(cohort, key, "cross_validate")["scores"])


def _plain(stored: pd.DataFrame) -> pd.DataFrame:
    return stored.reset_index(drop=True)
