from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.bsnmani.fit import Projection
from .._core.bsnmani.networks import pack
from .._core.bsnmani.validation import linear_predictor, prediction
from .._data.clinical import encode_covariates, unknown_levels
from .._data.cohort import builder_of, read_networks
from .._data.fits import fitted_genes, read_fit, subnetwork_names
from .._data.options import check_adata, check_key, logger

#: Settings of `pp.coexpression` that only say where the input is.
INPUT_SETTINGS = {"subject_key", "library_key", "layer", "size_factor_key", "spatial_key", "cluster_key", "min_cells"}
#: Those that it takes from each cohort's data, and the factor by which they may differ unremarked.
MEASURED_SETTINGS, TOLERATED_FACTOR = {"bandwidth", "target_sum"}, 1.25


def predict(
    cohort: AnnData,
    fitted: AnnData,
    *,
    key: str = "bsnmani",
    network_key: str | None = None,
    key_added: str = "predict",
) -> None:
    """Give new subjects loadings and predictions from a fit to others. Their outcomes are not needed, and not used.

    Parameters
    ----------
    cohort
        The new subjects, with every gene and covariate of the fit, in any order. Build their networks with the
        same settings, as ``pp.coexpression(cells, **fitted.uns["coexpression"]["params"])`` does.
    fitted
        The cohort that :func:`~scspatialde.tl.bsnmani` ran on, also after saving or subsetting.
    key
        That tool's ``key_added``.
    network_key
        Key of the new networks in ``obsm``; by default that of the fit.
    key_added
        Key of the results.

    Returns
    -------
    Nothing. Writes a DataFrame to ``cohort.obsm[key_added]``, with a loading for each subnetwork and, if the fit has an
    outcome, the ``prediction``: the value, the probability, or the log hazard relative to the average fitted subject.
    It is NaN where a covariate is missing.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> known, new = cohort[:80].copy(), cohort[80:].copy()
    >>> ssd.tl.bsnmani(known, outcome="score", covariates=["age"], n_draws=200)
    >>> ssd.tl.predict(new, known)
    >>> bool(new.obsm["predict"]["prediction"].corr(new.obs["true_risk"]) > 0.9)
    True
    """
    check_adata(cohort)
    check_adata(fitted)
    check_key(key_added, "key_added")
    if key_added in cohort.obsm and "subnetwork_1" not in getattr(cohort.obsm[key_added], "columns", ()):
        raise ValueError(f"`obsm[{key_added!r}]` holds something else, which would be lost. Change `key_added`.")
    info = read_fit(fitted, key, "bsnmani")
    params, stored = info["params"], info["subnetworks"]
    network_key = network_key or params["network_key"]
    _check_built_alike(builder_of(cohort, network_key), info["builder"])
    names, genes = subnetwork_names(params["n_subnetworks"]), fitted_genes(fitted, info)
    if missing := genes.difference(cohort.var_names).tolist():
        raise ValueError(
            f"The new cohort lacks {len(missing)} of the fit's {len(genes)} genes: {missing[:10]}. Rename them, or fit "
            "again on the genes that both cohorts have."
        )

    u = stored["weight"].to_numpy().reshape(len(names), -1).T
    projection = Projection(
        u, info["projection"]["ridge"], params["variant"] != "published", info["projection"]["offset"]
    )
    loadings = projection.loadings(pack(read_networks(cohort, network_key, genes)))
    table = pd.DataFrame(loadings, index=cohort.obs_names.copy(), columns=names)
    if params["kind"] is not None:
        terms, slopes = info["terms"].astype(object), info["projection"]["coefficients"]
        if unknown := unknown_levels(cohort, terms):
            raise ValueError(f"The fit has not seen these levels: {unknown}. Rename them, or set them to NaN.")
        table["prediction"] = prediction(
            params["kind"], linear_predictor(slopes, loadings, encode_covariates(cohort, terms))
        )
        if n_missing := int(np.isnan(table["prediction"]).sum()):
            logger.warning("%d subjects lack a covariate, and get no prediction.", n_missing)
    cohort.obsm[key_added] = table


def _check_built_alike(new: dict[str, Any], fitted: dict[str, Any]) -> None:
    remedy = "Build the new cohort with `pp.coexpression(cells, **fitted.uns['coexpression']['params'])`."
    shared = [name for name in fitted if name in new and name not in INPUT_SETTINGS and new[name] != fitted[name]]
    for name in sorted(shared, key=lambda name: name in MEASURED_SETTINGS):
        difference = f"The new networks have `{name}={new[name]!r}`, and the fitted ones {fitted[name]!r}. {remedy}"
        if name not in MEASURED_SETTINGS or None in (new[name], fitted[name]):
            raise ValueError(difference)
        if abs(np.log(new[name] / fitted[name])) > np.log(TOLERATED_FACTOR):
            logger.warning("%s That is not needed if only the unit differs.", difference)
