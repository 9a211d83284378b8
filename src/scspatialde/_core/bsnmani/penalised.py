"""The lasso and the elastic net for all three kinds of outcome, tuned by inner folds.

No permissively licensed library has a quick path for survival, or leaves covariates unpenalised in a logistic one.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..compute import kernel
from ..types import Floats, Ints
from .outcomes import CONTINUOUS, Outcome
from .regression import set_up

N_PENALTIES, SMALLEST_PENALTY = 20, 0.02
#: Covariates get a unit normal prior in place of the penalty, which keeps them finite under separation.
COVARIATE_PRECISION = 1.0
#: The largest gain in log-likelihood from one coordinate at which a descent stops.
TOLERANCE = 1e-4


def tuned_coefficients(
    outcome: Outcome, features: Floats, covariates: Floats, l1_ratios: Sequence[float], inner: Ints
) -> Floats:
    """Return coefficients of the raw features and covariates, and an intercept, at the best held-out likelihood.

    ``inner`` has each subject's inner fold.
    """
    regression = set_up(outcome, features, covariates, standardise=True)
    outcome, n_features = regression.outcome, features.shape[1]
    x = np.ascontiguousarray(regression.predictors(features).T)
    empty = next(path(outcome, x, n_features, 1.0, np.array([1e9])))
    largest = np.abs(x[:n_features] @ outcome.likelihood(empty @ x).slope).max() / x.shape[1] + 1e-12
    penalties = largest * np.geomspace(1, SMALLEST_PENALTY, N_PENALTIES)

    score = np.zeros((len(l1_ratios), N_PENALTIES))
    for fold in np.unique(inner):
        train = inner != fold
        known, x_train = outcome.subset(train), np.ascontiguousarray(x[:, train])
        for scores, ratio in zip(score, l1_ratios, strict=True):
            for number, coefficients in enumerate(path(known, x_train, n_features, ratio, penalties / ratio)):
                eta = coefficients[used := np.flatnonzero(coefficients)] @ x[used]
                # The held-out subjects' likelihood given the others, who also tell the baseline hazard.
                scores[number] += outcome.likelihood(eta).value - known.likelihood(eta[train]).value
    row, best = divmod(int(score.argmax()), N_PENALTIES)
    *_, coefficients = path(outcome, x, n_features, l1_ratios[row], penalties[: best + 1] / l1_ratios[row])
    return regression.unscaled(coefficients)


def path(
    outcome: Outcome, x: Floats, n_features: int, l1_ratio: float, penalties: Floats, tolerance: float = TOLERANCE
) -> Iterator[Floats]:
    """Yield one array, refilled at each penalty, on scikit-learn's scale. ``x`` is predictors by subjects."""
    coefficients, eta, is_feature = np.zeros(len(x)), np.zeros(x.shape[1]), np.arange(len(x)) < n_features
    for penalty in penalties * x.shape[1]:
        l1, l2 = is_feature * penalty * l1_ratio, np.where(is_feature, penalty * (1 - l1_ratio), COVARIATE_PRECISION)
        for _ in range(100):
            _, slope, weight = outcome.likelihood(eta)
            active = np.flatnonzero((coefficients != 0) | (np.abs(x @ slope) > l1))
            # The floor keeps a step short where the quadratic model is poor.
            weight = np.maximum(weight, np.abs(slope) / 2 if outcome.kind != CONTINUOUS else 0) + 1e-6
            if _descend(x, active, slope, weight, l1, l2, coefficients, eta, tolerance) < tolerance:
                break
        yield coefficients


@kernel
def _descend(
    x: Floats,
    active: Ints,
    slope: Floats,
    weight: Floats,
    l1: Floats,
    l2: Floats,
    coefficients: Floats,
    eta: Floats,
    tolerance: float,
) -> float:
    """Coordinate descent on the likelihood's quadratic model. Return the largest gain of the first sweep."""
    curvature, first = np.zeros(len(active)), 0.0
    for number, j in enumerate(active):
        for i in range(len(eta)):
            curvature[number] += weight[i] * x[j, i] ** 2
    for sweep in range(50):
        largest = 0.0
        for number, j in enumerate(active):
            row, pull = x[j], curvature[number] * coefficients[j]
            for i in range(len(eta)):
                pull += row[i] * slope[i]
            change = np.sign(pull) * max(abs(pull) - l1[j], 0.0) / (curvature[number] + l2[j] + 1e-12) - coefficients[j]
            if change != 0:
                coefficients[j] += change
                largest = max(largest, curvature[number] * change**2 / 2)
                for i in range(len(eta)):
                    eta[i] += change * row[i]
                    slope[i] -= change * row[i] * weight[i]
        first = first if sweep else largest
        if largest < tolerance:
            break
    return first
