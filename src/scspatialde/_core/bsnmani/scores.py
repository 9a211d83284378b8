"""Scores of held-out predictions, for many weightings of the subjects at once."""

import numpy as np

from ..types import Bools, Floats, Ints
from .outcomes import BINARY, CONTINUOUS

N_RESAMPLES = 2000
#: Resampling fixed predictions misses that each subject also trained the others' models. Where a model has learned
#: nothing, that can double the variance.
WIDENING = np.sqrt(2)
CHI_SQUARE_95 = 3.84


def resampling_weights(n_subjects: int, n_resamples: int, rng: np.random.Generator) -> Floats:
    """Return how often each subject is drawn, resamplings by subjects."""
    return rng.multinomial(n_subjects, np.full(n_subjects, 1 / n_subjects), n_resamples).astype(np.float64)


def bootstrap_weights(n_subjects: int, rng: np.random.Generator) -> Floats:
    """Return how often each subject counts: once in the first row, and then in each resampling."""
    return np.vstack([np.ones(n_subjects), resampling_weights(n_subjects, N_RESAMPLES, rng)])


def metrics(
    kind: str, y: Floats, duration: Floats | None, predicted: Floats, blocks: Ints, weights: Floats
) -> dict[str, Floats]:
    """Return each metric under each row of ``weights``; NaN where it is undefined. Pairs lie within ``blocks``."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if kind == CONTINUOUS:
            centred = y - y.mean()
            scatter = weights @ centred**2 - (weights @ centred) ** 2 / weights.sum(axis=1)
            return {
                "r2": 1 - weights @ (y - predicted) ** 2 / np.where(scatter > 1e-9 * centred @ centred, scatter, np.nan)
            }
        # A case comes before a control as an event does before a later time.
        concordance = _concordance(1 - y if duration is None else duration, y, predicted, blocks, weights)
        if kind != BINARY:
            return {"c_index": concordance}
        called, case = predicted > 0.5, y > 0
        hits, false_alarms, misses, rejections = (
            weights @ cell for cell in (called & case, called & ~case, ~called & case, ~called & ~case)
        )
        return {
            "auc": concordance,
            "accuracy": (hits + rejections) / weights.sum(axis=1),
            "f1": 2 * hits / (2 * hits + false_alarms + misses),
            "precision": hits / (hits + false_alarms),
            "recall": hits / (hits + misses),
            "specificity": rejections / (rejections + false_alarms),
        }


def interval(values: Floats, n_informative: float, lowest: float, highest: float) -> tuple[float, float, float]:
    """Return the first value, and a widened 95% percentile interval from the others.

    Resampling a perfect score gives only perfect ones, so the interval reaches at least as far as Wilson's does there.
    """
    if np.isnan(values[0]):
        return np.nan, np.nan, np.nan
    least = CHI_SQUARE_95 / (n_informative + CHI_SQUARE_95)
    below, above = WIDENING * (np.nanquantile(values[1:], [0.025, 0.975]) - values[0])
    low, high = np.clip([values[0] + min(below, -least), values[0] + max(above, least)], lowest, highest)
    return values[0], low, high


def n_informative(metric: str, y: Floats) -> float:
    """Return the number of subjects that limit a metric's precision."""
    cases, controls = y.sum(), len(y) - y.sum()
    special = {"r2": len(y), "accuracy": len(y), "specificity": controls, "auc": min(cases, controls)}
    return float(special.get(metric, cases))


def log_rank(duration: Floats, event: Floats, group: Bools) -> float:
    """Return the log-rank z, which is positive if ``group`` has the more events."""
    _, when = np.unique(-duration, return_inverse=True)
    at_risk, events = np.bincount(when).cumsum(), np.bincount(when, event)
    share = np.bincount(when, group).cumsum() / at_risk
    variance = (events * share * (1 - share)) @ ((at_risk - events) / np.maximum(at_risk - 1, 1))
    return float((event @ group - events @ share) / np.sqrt(variance)) if variance > 0 else 0.0


def _concordance(time: Floats, event: Floats, predicted: Floats, blocks: Ints, weights: Floats) -> Floats:
    """Harrell's C. Subjects who are censored at the time of an event outlived it."""
    agreeing, comparable = np.zeros(len(weights)), np.zeros(len(weights))
    for block in np.unique(blocks):
        inside = blocks == block
        first = inside & (event > 0)
        gap = np.subtract.outer(time[first], time[inside])
        earlier = (gap < 0) | ((gap == 0) & (event[inside] == 0))
        credit = earlier * (np.sign(np.subtract.outer(predicted[first], predicted[inside])) + 1) / 2
        agreeing += np.vecdot(weights[:, first] @ credit, weights[:, inside])
        comparable += np.vecdot(weights[:, first] @ earlier, weights[:, inside])
    return agreeing / comparable
