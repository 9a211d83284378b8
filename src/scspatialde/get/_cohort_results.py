import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.fits import fit_checksum, fitted_genes, module_names, read_fit
from .._data.results import read_varm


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


def modules(cohort: AnnData, key: str = "modules") -> pd.DataFrame:
    """Return the genes' modules, in the order of the heatmaps. Modules of an earlier fit are refused.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.modules` ran on, or a subset of it.
    key
        The tool's ``key_added``.

    Returns
    -------
    A row for each ``gene``, indexed by its position in ``var_names``. Its ``module`` is missing if the ``membership``
    was too low. ``connectivity`` is the mean size of its modelled edges within the module, and a ``hub`` is among the
    module's highest.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.tl.modules(cohort, n_hubs=1)
    >>> ssd.get.modules(cohort).query("hub")["module"].tolist()
    ['module_1', 'module_2', 'module_3', 'module_4']
    """
    info = read_fit(cohort, key, "modules")
    params = info["params"]
    if fit_checksum(read_fit(cohort, params["key"], "bsnmani")) != info["fit_checksum"]:
        raise ValueError(f"The modules under {key!r} are of an earlier run of `tl.bsnmani`. Run `tl.modules` again.")
    table = _plain(read_varm(cohort, key))
    # anndata drops unused categories when it subsets.
    table["module"] = pd.Categorical(table["module"], module_names(params["n_modules"]))
    table.insert(0, "gene", cohort.var_names)
    return table.sort_values("order").drop(columns="order")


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
