"""Summarise BSNMani's draws as they are stored: intervals, diagnostics and the check of proportional hazards."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from .._core.bsnmani.fit import Posterior, Settings
from .._core.bsnmani.outcomes import CONTINUOUS, SURVIVAL, Subjects
from .._core.types import Floats
from .._data.clinical import Clinical
from .._data.cohort import POSITION
from .._data.fits import subnetwork_names
from .._data.options import logger

#: Above this, chains are taken to disagree.
MAX_R_HAT = 1.1
#: A subnetwork that the networks do not determine has a mean over the draws that is shorter than this.
MIN_NORM = 0.9


def summarise(posterior: Posterior, clinical: Clinical | None, var: pd.DataFrame, settings: Settings) -> dict[str, Any]:
    """Return the entries of ``uns``."""
    draws, projection = posterior.draws, posterior.projection
    u, names = projection.u, subnetwork_names(projection.u.shape[1])
    entries = _describe(draws.u.mT.reshape(*draws.u.shape[:2], -1), posterior.resampled_u.mT.reshape(-1, u.size))
    entries = entries.assign(estimate=u.T.ravel()).rename(columns={"estimate": "weight"})
    entries[["low", "high"]] = entries[["low", "high"]].clip(-1, 1)
    entries.insert(0, "gene", np.tile(var.index.to_numpy(dtype=object), len(names)))
    entries.insert(0, "subnetwork", np.repeat(names, len(var)).astype(object))

    overlap = np.einsum("rgl,gl->rl", posterior.resampled_u, u)
    by_subnetwork = entries.groupby("subnetwork", sort=False)
    diagnostics = pd.DataFrame(
        {
            "subnetwork": names,
            "loading_mean": posterior.loadings.mean(axis=0),
            "loading_sd": posterior.loadings.std(axis=0),
            "stability": overlap.mean(axis=0) if len(overlap) else np.nan,
            "posterior_norm": np.linalg.norm(draws.u.mean(axis=(0, 1), dtype=np.float64), axis=0),
            "max_r_hat": by_subnetwork["r_hat"].max().to_numpy(),
            "median_ess": by_subnetwork["ess"].median().to_numpy(),
        }
    )
    summary: dict[str, Any] = {
        "subnetworks": entries,
        "diagnostics": diagnostics,
        "explained": dict(zip(("total", "between_subjects"), posterior.explained.tolist(), strict=True)),
        "projection": {"ridge": projection.ridge, "offset": projection.offset, "positions": var[POSITION].to_numpy()},
        "draws": {"noise_variance": draws.variances[..., 0], "loading_variance": draws.variances[..., 1]},
    }
    _warn_of(diagnostics)
    if clinical is not None:
        summary |= {"coefficients": _coefficients(posterior, clinical, settings), "terms": clinical.terms}
        slopes = settings.predictive_fit(clinical.subjects, posterior.loadings[clinical.rows])[0]
        # New subjects are predicted as if of the cohort's typical size and depth, at which those terms are 0.
        summary["projection"]["coefficients"] = np.append(slopes[: len(names) + len(clinical.terms)], slopes[-1])
        summary["draws"]["coefficients"] = draws.coefficients
        if clinical.subjects.kind == CONTINUOUS:
            summary["draws"]["residual_variance"] = draws.variances[..., 2]
    return summary


def _describe(draws: np.ndarray, resampled: Floats) -> pd.DataFrame:
    """Describe chains by draws by values. The resampled values' spread replaces the posterior's where it is wider."""
    from arviz_stats.base import array_stats  # Slow to import.

    mean, sd = draws.mean(axis=(0, 1), dtype=np.float64), draws.std(axis=(0, 1), dtype=np.float64)
    extra = resampled.std(axis=0, ddof=1) if len(resampled) else 0.0
    se = np.maximum(sd, extra)
    low, high = mean + (np.quantile(draws, [0.025, 0.975], axis=(0, 1)) - mean) * se / np.maximum(sd, 1e-300)
    if len(resampled):  # Where one subject carries a value, the resampled ones are far from normal.
        low, high = (
            np.minimum(low, np.quantile(resampled, 0.025, axis=0)),
            np.maximum(high, np.quantile(resampled, 0.975, axis=0)),
        )
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat, ess = (measure(draws, chain_axis=0, draw_axis=1) for measure in (array_stats.rhat, array_stats.ess))
    columns = {"estimate": mean, "se": se, "low": low, "high": high, "posterior_sd": sd, "r_hat": r_hat, "ess": ess}
    return pd.DataFrame(columns)


def _coefficients(posterior: Posterior, clinical: Clinical, settings: Settings) -> pd.DataFrame:
    subjects, loadings = clinical.subjects, posterior.loadings[clinical.rows]
    names = [
        f"{name}: {level} vs {reference}" if reference else name for name, level, reference in clinical.terms.to_numpy()
    ]
    terms = [*subnetwork_names(loadings.shape[1]), *names, *clinical.technical, "intercept"]
    unit = np.ones(len(terms))
    if not settings.published:
        unit[: loadings.shape[1]] = loadings.std(axis=0)
    table = _describe(posterior.draws.coefficients * unit, posterior.resampled_coefficients * unit)
    table.insert(0, "unit", unit)
    table.insert(0, "term", terms)
    if subjects.kind != CONTINUOUS:
        ratio = "hazard_ratio" if subjects.kind == SURVIVAL else "odds_ratio"
        for place, (suffix, column) in enumerate({"": "estimate", "_low": "low", "_high": "high"}.items(), start=6):
            table.insert(place, f"{ratio}{suffix}", np.exp(table[column].clip(upper=700))[:-1])
    if subjects.kind == SURVIVAL:
        table["ph_pval"] = np.append(_proportional_hazards(subjects, loadings), np.nan)
    if (worst := table["r_hat"].max()) > MAX_R_HAT:
        logger.warning("The chains disagree on the coefficients (R-hat %.2f). Raise `n_draws`.", worst)
    return table


def _proportional_hazards(subjects: Subjects, loadings: Floats) -> Floats:
    """Test each predictor's Schoenfeld residuals against the rank of time, in a lightly penalised Cox model."""
    from lifelines import CoxPHFitter  # Slow to import.
    from lifelines.exceptions import ConvergenceError
    from lifelines.statistics import proportional_hazard_test

    x = np.hstack([loadings, subjects.covariates])
    data = pd.DataFrame((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)).rename(columns=str)
    predictors, data = list(data), data.assign(time=subjects.duration, event=subjects.y)
    try:
        with warnings.catch_warnings(action="ignore"):
            model = CoxPHFitter(penalizer=0.1 / len(x)).fit(data, "time", "event")
            # lifelines' own ranks break ties by the order of the rows, which may follow a predictor.
            test = proportional_hazard_test(model, data, lambda times, events, _: times.where(events).rank())
            return test.summary["p"].reindex(predictors).to_numpy()
    except ConvergenceError:
        return np.full(x.shape[1], np.nan)


def _warn_of(diagnostics: pd.DataFrame) -> None:
    loose = (diagnostics["posterior_norm"] < MIN_NORM) | (diagnostics["max_r_hat"] > MAX_R_HAT)
    if loose.any():
        logger.warning(
            "The chains do not determine %s (R-hat up to %.2f). Lower `n_subnetworks`, or raise `n_draws`.",
            diagnostics.loc[loose, "subnetwork"].tolist(),
            diagnostics["max_r_hat"].max(),
        )
