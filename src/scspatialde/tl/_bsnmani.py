import time
from collections.abc import Sequence
from typing import Literal

import numpy as np
from anndata import AnnData
from threadpoolctl import threadpool_limits

from .._core.bsnmani.fit import MAX_GIBBS_GENES, Sampling, fit_cohort
from .._data.clinical import read_clinical
from .._data.cohort import NETWORK_KEY, builder_of
from .._data.fits import check_free, read_edges, read_settings
from .._data.options import Variant, check_adata, check_count, logger, resolve_n_jobs, suggest
from .._data.results import write_info
from ._bsnmani_tables import summarise

MIN_DRAWS, MIN_RESAMPLES, MANY_GENES = 100, 20, 500
#: Of all draws together.
MAX_DRAW_BYTES = 2**32


def bsnmani(
    cohort: AnnData,
    *,
    outcome: str | None = None,
    duration: str | None = None,
    event: str | None = None,
    covariates: str | Sequence[str] = (),
    positive: str | int | bool | None = None,
    adjust_technical: bool | None = None,
    n_subnetworks: int | None = None,
    center: bool = False,
    joint: bool | None = None,
    variant: Variant = "default",
    sampler: Literal["auto", "gibbs", "hamiltonian"] = "auto",
    n_chains: int = 4,
    n_draws: int | None = None,
    n_resamples: int | None = None,
    network_key: str = NETWORK_KEY,
    key_added: str = "bsnmani",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> None:
    """Describe each subject's network by its loadings on a few shared subnetworks, and relate those to an outcome.

    This fits all subjects. How well it predicts is for :func:`~scspatialde.tl.cross_validate` to say.

    Parameters
    ----------
    cohort
        From :func:`~scspatialde.pp.coexpression` or :func:`~scspatialde.pp.cohort_from_networks`.
    outcome
        Column of ``obs``: binary if it has two values, and otherwise continuous. With no outcome and no ``duration``,
        only the networks are fitted.
    duration, event
        Columns of ``obs`` for survival: the follow-up time, and whether it ended in the event.
    covariates
        Columns of ``obs``. Numbers enter as they are; text and categories by level, against the first.
    positive
        The value of ``outcome`` or ``event`` that is the case or the event. Not needed for 0 and 1, booleans, yes and
        no, or dead and alive.
    adjust_technical
        Adjust for ``n_cells`` and ``mean_total`` of ``obs`` where they go with the outcome, since fewer cells or counts
        alone change a network. On by default, and off in the published variant.
    n_subnetworks
        By default chosen from the networks alone, up to 8.
    center
        Subtract the mean network, so that subnetworks follow how subjects differ and not what they share.
    joint
        Let the outcome inform the loadings. On by default; off, as in the published variant, is the two-stage fit.
    variant
        ``"published"`` has the paper's zero diagonal, unscaled priors and posterior intervals. Its loadings are biased
        and its intervals too narrow; use it only to reproduce or compare.
    sampler
        Exact Gibbs steps, or Hamiltonian ones through the polar expansion, which ``"auto"`` takes above 64 genes.
    n_chains, n_draws
        Chains, and draws kept from each: by default 500, or 250 above 500 genes.
    n_resamples
        Refits to resampled subjects, which give the intervals: by default 100, and as published 0.
    network_key
        Key of the networks in ``obsm``.
    key_added
        Key of the results.
    n_jobs
        Number of threads; by default all cores. Results do not depend on it.
    rng
        Seed.

    Returns
    -------
    Nothing. Writes the loadings to ``obsm["X_" + key_added]``, the subnetworks to ``varm[key_added]`` and the rest to
    ``uns[key_added]``. Read them with :func:`~scspatialde.get.coefficients` and :func:`~scspatialde.get.subnetworks`.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.bsnmani(cohort, duration="months", event="died", covariates=["age"], n_draws=200)
    >>> cohort.obsm["X_bsnmani"].shape, cohort.varm["bsnmani"].shape
    ((100, 3), (30, 3))
    """
    started = time.perf_counter()
    check_adata(cohort)
    settings = read_settings(cohort, n_subnetworks, center, variant)
    check_free(cohort, key_added, "bsnmani", {f"X_{key_added}": "obsm", key_added: "varm"})
    if sampler not in (samplers := ("auto", "gibbs", "hamiltonian")):
        raise ValueError(f"Unknown `sampler` {sampler!r}. {suggest(sampler, samplers)}")
    sampling = Sampling(
        joint=not settings.published if joint is None else bool(joint),
        exact=cohort.n_vars <= MAX_GIBBS_GENES if sampler == "auto" else sampler == "gibbs",
        n_chains=n_chains,
        n_draws=(500 if cohort.n_vars <= MANY_GENES else 250) if n_draws is None else n_draws,
        n_resamples=100 * (not settings.published) if n_resamples is None else n_resamples,
        n_jobs=resolve_n_jobs(n_jobs),
    )
    _check_sampling(sampling, sum(cohort.shape) * (n_subnetworks or 8))
    networks_only = outcome is None and duration is None and event is None and not len(covariates) and positive is None
    adjust, clinical = not settings.published if adjust_technical is None else adjust_technical, None
    if not networks_only:
        clinical = read_clinical(cohort, outcome, duration, event, covariates, positive, adjust_technical=adjust)
        clinical = clinical.with_technical_covariates()
    edges = read_edges(cohort, network_key)

    with threadpool_limits(1):  # The threads are ours, each with its own chain.
        posterior = fit_cohort(
            edges, clinical and (clinical.rows, clinical.subjects), settings, sampling, np.random.default_rng(rng)
        )
        summary = summarise(posterior, clinical, cohort.var, settings)

    params = {
        "tool": "bsnmani",
        "variant": variant,
        "kind": clinical and clinical.subjects.kind,
        "outcome": outcome,
        "duration": duration,
        "event": event,
        "positive": clinical and clinical.positive,
        "n_subnetworks": posterior.loadings.shape[1],
        "center": settings.center,
        "joint": sampling.joint,
        "sampler": "gibbs" if sampling.exact else "hamiltonian",
        "n_resamples": int(sampling.n_resamples),
        "network_key": network_key,
    }
    cohort.obsm[f"X_{key_added}"], cohort.varm[key_added] = posterior.loadings, posterior.projection.u.copy()
    n_left_out = cohort.n_obs - len(clinical.rows) if clinical else 0
    write_info(
        cohort, key_added, params=params, n_left_out=n_left_out, builder=builder_of(cohort, network_key), **summary
    )
    logger.info("Fitted in %.1f s. Subjects left out of the regression: %d.", time.perf_counter() - started, n_left_out)


def _check_sampling(sampling: Sampling, n_per_draw: int) -> None:
    check_count(sampling.n_chains, "n_chains")
    check_count(sampling.n_draws, "n_draws")
    if sampling.n_resamples != 0:
        check_count(sampling.n_resamples, "n_resamples")
    if sampling.n_chains < 2 or sampling.n_draws < MIN_DRAWS or 0 < sampling.n_resamples < MIN_RESAMPLES:
        raise ValueError(
            f"Diagnostics and intervals need `n_chains` of at least 2, `n_draws` of at least {MIN_DRAWS}, and "
            f"`n_resamples` of 0 or at least {MIN_RESAMPLES}."
        )
    if (needed := 4 * (sampling.n_chains * sampling.n_draws + 2 * sampling.n_resamples) * n_per_draw) > MAX_DRAW_BYTES:
        raise ValueError(f"The draws would need {needed / 2**30:.0f} GB, and the limit is 4. Ask for fewer.")
