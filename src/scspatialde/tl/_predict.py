import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.bsnmani.fit import Projection
from .._core.bsnmani.networks import pack
from .._core.bsnmani.validation import linear_predictor, prediction
from .._data.clinical import encode_covariates, unknown_levels
from .._data.cohort import builder_of, read_networks
from .._data.fits import read_fit, subnetwork_names
from .._data.options import check_adata, check_key, logger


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
    built, expected = builder_of(cohort, network_key), params["builder"]
    if built and expected and built != expected:
        raise ValueError(f"The fit is to networks built by {expected!r}, and these are by {built!r}. Build them alike.")
    names = subnetwork_names(params["n_subnetworks"])
    genes = pd.Index(stored["gene"][: len(stored) // len(names)], dtype=object)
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
        terms, coefficients = info["terms"].astype(object), info["coefficients"]
        if unknown := unknown_levels(cohort, terms):
            raise ValueError(f"The fit has not seen these levels: {unknown}. Rename them, or set them to NaN.")
        slopes = (coefficients["estimate"] / coefficients["unit"]).to_numpy()
        table["prediction"] = prediction(
            params["kind"], linear_predictor(slopes, loadings, encode_covariates(cohort, terms))
        )
        if n_missing := int(np.isnan(table["prediction"]).sum()):
            logger.warning("%d subjects lack a covariate, and get no prediction.", n_missing)
    cohort.obsm[key_added] = table
