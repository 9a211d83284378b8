import time
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from threadpoolctl import threadpool_limits

from .._core.bsnmani import scores
from .._core.bsnmani.outcomes import BINARY, CONTINUOUS, SURVIVAL, Subjects
from .._core.bsnmani.validation import (
    BASELINES,
    Repeat,
    assign_folds,
    log_rank_pvalue,
    run_folds,
)
from .._core.compute import progress
from .._core.types import Floats, Ints
from .._data.clinical import read_clinical
from .._data.cohort import NETWORK_KEY
from .._data.fits import check_free, read_edges, read_settings
from .._data.options import Variant, check_adata, check_count, logger, resolve_workers, suggest
from .._data.results import write_info

#: Fewer of either class, or fewer events, leave nothing to learn from once one is held out.
MIN_EVENTS = 4
MAX_REPEATS = 1000


def cross_validate(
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
    variant: Variant = "default",
    n_folds: int | Literal["leave_one_out"] = 5,
    n_repeats: int = 1,
    baselines: str | Sequence[str] | None = None,
    network_key: str | Sequence[str] = NETWORK_KEY,
    key_added: str = "cross_validate",
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> None:
    """Score BSNMani's predictions for subjects that it has not seen, beside simpler models on the same folds.

    The subnetworks, their number, all scaling and all tuning are learned anew in each training set.

    Parameters
    ----------
    cohort, outcome, duration, event, covariates, positive, n_subnetworks, center, variant
        As in :func:`~scspatialde.tl.bsnmani`. Subjects that lack the outcome or a covariate are left out.
    adjust_technical
        Where ``n_cells`` or ``mean_total`` of ``obs`` goes with the outcome, remove from the networks what it explains
        in each training set. On by default, and off in the published variant.
    n_folds
        Number of folds, stratified by outcome. AUC and C-index count pairs within a fold. ``"leave_one_out"`` pools
        all pairs as the paper does, which biases them downwards, and weak models most.
    n_repeats
        Divisions into folds over which the scores are averaged. Below about 100 subjects, 10 make them much steadier.
        Predictions and risk groups are those of the first.
    baselines
        Any of ``"covariates"``, ``"mean_expression"``, ``"lasso"`` and ``"elastic_net"``. By default all, but for mean
        expression where the cohort has no ``X``.
    network_key
        Key of the networks in ``obsm``, or several, among which each training set chooses.
    key_added
        Key of the results.
    n_jobs
        Number of threads. By default the folds run on the active dask client, or else on all cores. Results do not
        depend on it.
    rng
        Seed of the folds and the intervals.

    Returns
    -------
    Nothing. Writes out-of-fold predictions to ``obsm[key_added]``, a column a model; higher means larger, more likely
    or more at risk. For survival, ``obs[key_added + "_risk"]`` has the risk groups. Scores and folds go to
    ``uns[key_added]``; read the scores with :func:`~scspatialde.get.performance`.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.cross_validate(cohort, outcome="relapse", covariates=["age"], baselines=["covariates"])
    >>> auc = ssd.get.performance(cohort).query("metric == 'auc'").set_index("model")
    >>> bool(auc.loc["covariates", "gain_low"] > 0)
    True
    """
    started = time.perf_counter()
    check_adata(cohort)
    settings = read_settings(cohort, n_subnetworks, center, variant)
    workers, rng = resolve_workers(n_jobs), np.random.default_rng(rng)
    check_free(cohort, key_added, "cross_validate", {key_added: "obsm", f"{key_added}_risk": "obs"})
    adjust = not settings.published if adjust_technical is None else adjust_technical
    rows, subjects, _, level, linked = read_clinical(
        cohort, outcome, duration, event, covariates, positive, adjust_technical=adjust
    )
    # By name, so that the order of the subjects does not change the folds.
    order = np.argsort(cohort.obs_names[rows].to_numpy(dtype=str), kind="stable")
    rows, subjects, technical = rows[order], subjects.subset(order), linked.to_numpy()[order]
    n_parts = _count_folds(subjects, n_folds, n_repeats)
    baselines, expression = _read_baselines(cohort, baselines, rows)
    keys = [network_key] if isinstance(network_key, str) else list(network_key) or [""]
    edges = [read_edges(cohort, key, rows) for key in keys]

    with threadpool_limits(1):  # The threads are ours, each with its own fold.
        repeats, models = [], ["bsnmani", *baselines]
        for _ in progress(n_repeats, "Cross-validating", "repeat", iter(range(n_repeats))):
            fold = assign_folds(subjects, np.arange(len(rows)), n_parts, rng)
            repeats.append(run_folds(edges, expression, technical, subjects, fold, baselines, settings, workers, rng))
        first, entries = repeats[0], {"scores": _score(repeats, models, subjects, rng)}
        if subjects.kind == SURVIVAL:
            entries["log_rank"] = dict(
                zip(("chi_square", "pval"), log_rank_pvalue(first, subjects, settings, rng), strict=True)
            )
    entries["subjects"] = pd.DataFrame({"subject": cohort.obs_names[rows].to_numpy(dtype=object), "fold": first.fold})
    entries["folds"] = pd.DataFrame(
        [
            (repeat, number, keys[each.chosen], each.loadings[each.chosen].shape[1])
            for repeat, found in enumerate(repeats)
            for number, each in enumerate(found.folds)
        ],
        columns=["repeat", "fold", "network_key", "n_subnetworks"],
    )

    params = {
        "tool": "cross_validate",
        "variant": variant,
        "kind": subjects.kind,
        "outcome": outcome,
        "duration": duration,
        "event": event,
        "positive": level,
        "covariates": [covariates] if isinstance(covariates, str) else list(covariates),
        "technical": list(linked),
        "center": settings.center,
        "n_folds": n_folds if isinstance(n_folds, str) else n_parts,
        "n_repeats": len(repeats),
    }
    predicted = pd.DataFrame({model: first.predicted(model) for model in models}, index=rows)
    cohort.obsm[key_added] = predicted.reindex(range(cohort.n_obs)).set_axis(cohort.obs_names.copy())
    if subjects.kind == SURVIVAL:
        codes = np.full(cohort.n_obs, -1)
        codes[rows] = first.high_risk()
        cohort.obs[f"{key_added}_risk"] = pd.Categorical.from_codes(codes, ["low", "high"])
    elif f"{key_added}_risk" in cohort.obs:
        del cohort.obs[f"{key_added}_risk"]
    write_info(cohort, key_added, params=params, n_left_out=cohort.n_obs - len(rows), **entries)
    logger.info("Done in %.1f s. Subjects left out: %d.", time.perf_counter() - started, cohort.n_obs - len(rows))


def _count_folds(subjects: Subjects, n_folds: int | str, n_repeats: int) -> int:
    check_count(n_repeats, "n_repeats")
    if n_repeats > (most := 1 if n_folds == "leave_one_out" else MAX_REPEATS):
        raise ValueError(f"With `n_folds={n_folds!r}`, `n_repeats` can be at most {most}.")
    n, n_events = len(subjects.y), int(subjects.y.sum())
    rarest = {CONTINUOUS: n // 2, BINARY: min(n_events, n - n_events), SURVIVAL: min(n_events, n // 2)}[subjects.kind]
    if rarest < MIN_EVENTS:
        raise ValueError(
            f"Too few subjects to hold any out: it takes {MIN_EVENTS} of each class, or {2 * MIN_EVENTS} subjects with "
            f"{MIN_EVENTS} events. There are {n} usable subjects, and that count is {rarest}."
        )
    if n_folds == "leave_one_out":
        return n
    check_count(n_folds, "n_folds")
    if not 2 <= int(n_folds) <= rarest:
        raise ValueError(
            f"`n_folds={n_folds}` would leave a fold with no pair to compare. Pass between 2 and {rarest}, or "
            "'leave_one_out'."
        )
    return int(n_folds)


def _read_baselines(
    cohort: AnnData, baselines: str | Sequence[str] | None, rows: Ints
) -> tuple[list[str], Floats | None]:
    available = [name for name in BASELINES if name != "mean_expression" or cohort.X is not None]
    names = (
        available
        if baselines is None
        else [baselines]
        if isinstance(baselines, str)
        else list(dict.fromkeys(baselines))
    )
    if wrong := [name for name in names if name not in available]:
        raise ValueError(f"The baseline {wrong[0]!r} is unknown, or needs `X`. {suggest(wrong[0], available)}")
    if "mean_expression" not in names:
        return names, None
    expression = np.asarray(cohort.X[rows].toarray() if sparse.issparse(cohort.X) else cohort.X[rows], dtype=np.float64)
    if not np.isfinite(expression).all():
        raise ValueError(
            "`X` holds NaN or infinite values. Fill them in, or leave 'mean_expression' out of `baselines`."
        )
    return names, expression


def _score(repeats: list[Repeat], models: list[str], subjects: Subjects, rng: np.random.Generator) -> pd.DataFrame:
    """Score all models and repeats on the same resamplings, so that their differences are paired."""
    weights, found = scores.bootstrap_weights(len(subjects.y), rng), {}
    for model in models:
        each = [scores.metrics(*subjects[:3], repeat.predicted(model), repeat.blocks, weights) for repeat in repeats]
        found[model] = {name: pd.DataFrame([one[name] for one in each]).mean().to_numpy() for name in each[0]}
    lowest, rows = -np.inf if subjects.kind == CONTINUOUS else 0, []
    for model, metrics in found.items():
        for metric, values in metrics.items():
            # Pooling pushes a weak baseline far below chance, and beating that would be no gain.
            pooled = metric in ("auc", "c_index") and not repeats[0].blocks.any()
            gain = found["bsnmani"][metric] - (np.maximum(values, 0.5) if pooled else values)
            n = scores.n_informative(metric, subjects.y)
            gains = (np.nan,) * 3 if model == "bsnmani" else scores.interval(gain, n, lowest - 1, 1 - lowest)
            rows.append((model, metric, *scores.interval(values, n, lowest, 1), *gains))
    return pd.DataFrame(rows, columns=["model", "metric", "score", "low", "high", "gain", "gain_low", "gain_high"])
