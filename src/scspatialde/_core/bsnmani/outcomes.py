"""The three kinds of outcome, as likelihoods of each subject's linear predictor.

Survival has proportional hazards. The baseline is constant between cut points, with a gamma prior that is integrated
out.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..types import Bools, Floats, Ints

CONTINUOUS, BINARY, SURVIVAL = "continuous", "binary", "survival"
MAX_INTERVALS, EVENTS_PER_INTERVAL = 20, 3
#: The shape and the rate of a baseline hazard's prior. Time is in units in which the overall hazard is 1.
HAZARD_SHAPE = 0.1
#: Keeps a wild proposal from overflowing.
MAX_LOG_RISK = 200


class Likelihood(NamedTuple):
    """The log-likelihood, and by subject its slope and a bound on its curvature."""

    value: float
    slope: Floats
    weight: Floats


class Outcome(NamedTuple):
    """One row a subject."""

    kind: str
    #: The value; or 1 for a case or an event, and otherwise 0.
    y: Floats
    #: For survival, by intervals: the time at risk, and 1 where the event fell.
    exposure: Floats
    ended: Floats
    hazard_shape: float = HAZARD_SHAPE

    def subset(self, rows: Ints | Bools) -> Outcome:
        """Keep some subjects."""
        return self._replace(y=self.y[rows], exposure=self.exposure[rows], ended=self.ended[rows])

    def hazard_posterior(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return the shape and the rate of each interval's baseline hazard."""
        return self.hazard_shape + self.ended.sum(axis=0), self.hazard_shape + _risk(eta) @ self.exposure

    def likelihood(self, eta: Floats, variance: float = 1.0) -> Likelihood:
        """``variance`` is that of a continuous outcome's residuals."""
        if self.kind == CONTINUOUS:
            residual = self.y - eta
            value = -(residual @ residual / variance + len(eta) * np.log(variance)) / 2
            return Likelihood(float(value), residual / variance, np.full(len(eta), 1 / variance))
        if self.kind == BINARY:
            chance = expit(eta)
            return Likelihood(float(self.y @ eta - np.logaddexp(0, eta).sum()), self.y - chance, chance * (1 - chance))
        shape, rate = self.hazard_posterior(eta)
        expected = _risk(eta) * (self.exposure @ (shape / rate))
        value = self.y @ np.minimum(eta, MAX_LOG_RISK) - shape @ np.log(rate)
        return Likelihood(float(value), self.y - expected, expected)

    def information(self, x: Floats, eta: Floats, weight: Floats) -> Floats:
        """Return the curvature in the coefficients of the predictors ``x``."""
        information = (x.T * weight) @ x
        if self.kind == SURVIVAL:
            shape, rate = self.hazard_posterior(eta)
            shared = (x.T * _risk(eta)) @ self.exposure * (np.sqrt(shape) / rate)
            information -= shared @ shared.T
        return information

    def draw_subject_likelihood(self, eta: Floats, other: Floats, rng: np.random.Generator) -> Floats:
        """Return how much likelier ``other`` makes each subject's outcome, as a log, given a draw of any baseline."""
        if self.kind == BINARY:
            return self.y * (other - eta) - np.logaddexp(0, other) + np.logaddexp(0, eta)
        shape, rate = self.hazard_posterior(eta)
        return self.y * (other - eta) - (self.exposure @ (rng.gamma(shape) / rate)) * (_risk(other) - _risk(eta))


class Subjects(NamedTuple):
    """The clinical data, one row a subject."""

    kind: str
    y: Floats
    duration: Floats | None
    covariates: Floats

    def subset(self, rows: Ints | Bools) -> Subjects:
        """Keep some."""
        duration = None if self.duration is None else self.duration[rows]
        return Subjects(self.kind, self.y[rows], duration, self.covariates[rows])

    def outcome(self) -> Outcome:
        """Lay out their outcomes, from what is known of them alone."""
        return make_outcome(self.kind, self.y, self.duration)


def make_outcome(kind: str, y: Floats, duration: Floats | None = None, cuts: Floats | None = None) -> Outcome:
    """Lay out an outcome. Without ``cuts``, the intervals get equally many events, in hazard time."""
    if duration is None:
        return Outcome(kind, y, np.empty((len(y), 0)), np.empty((len(y), 0)))
    if cuts is None:
        duration, ends = _hazard_time(y, duration)
        n_intervals = int(np.clip(y.sum() // EVENTS_PER_INTERVAL, 1, MAX_INTERVALS))
        cuts = np.unique(ends[np.arange(1, n_intervals) * len(ends) // n_intervals - 1])
    starts, stops = np.append(0, cuts), np.append(cuts, np.inf)
    ended = np.eye(len(starts))[np.searchsorted(cuts, duration)] * y[:, None]
    return Outcome(kind, y, np.clip(duration[:, None], starts, stops) - starts, ended)


def _hazard_time(event: Floats, duration: Floats) -> tuple[Floats, Floats]:
    """Return the cohort's cumulative hazard at each subject's time, and, in order, at the end of each event's tie.

    Only the order of the times then matters, as in Cox's model. Tied events leave the risk set evenly, as in Efron's
    rule, so even those at time 0 were at risk for a while.
    """
    order = np.lexsort([-event, duration])
    hazard = np.cumsum(event[order] / np.arange(len(event), 0, -1))
    _, tie, size = np.unique(duration[order], return_inverse=True, return_counts=True)
    died, end = event[order] > 0, hazard[np.cumsum(size) - 1][tie]
    mean = np.bincount(tie, hazard * died) / np.maximum(np.bincount(tie, died), 1)
    time = np.empty(len(event))
    time[order] = np.where(died, np.minimum(mean[tie], end), end)
    return time, end[died]


def _risk(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, MAX_LOG_RISK))
