"""Out-of-fold predictions of BSNMani and its baselines. Nothing in a fold is learned from its held-out subjects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..cluster import Workers, spread_tasks
from ..compute import progress
from ..types import Bools, Floats, Ints
from .fit import Settings, prepare
from .mode import RIDGE, find_subnetworks
from .outcomes import BINARY, CONTINUOUS, Subjects
from .penalised import tuned_coefficients
from .scores import log_rank

BASELINES = ("covariates", "mean_expression", "lasso", "elastic_net")
N_INNER_FOLDS = 5
ELASTIC_RATIOS = (0.1, 0.5)
#: The log-rank test stops after this many shuffles, or when this many have reached the observed statistic.
MAX_SHUFFLES, ENOUGH_EXCEEDANCES = 999, 20


class Fold(NamedTuple):
    """What one training set gave."""

    #: For each kind of network: all subjects' loadings on the subnetworks of the training set.
    loadings: list[Floats]
    #: The kind of network that was chosen.
    chosen: int
    #: By model, for all subjects.
    scores: dict[str, Floats]


class Repeat(NamedTuple):
    """One division of the subjects into folds, and what each training set gave."""

    kind: str
    #: One a subject.
    fold: Ints
    folds: list[Fold]

    @property
    def blocks(self) -> Ints:
        """The sets within which subjects are paired: the folds, or everyone if each was left out alone."""
        return self.fold * (len(self.folds) < len(self.fold))

    def predicted(self, model: str) -> Floats:
        """Return the out-of-fold predictions."""
        return prediction(self.kind, _held_out([each.scores[model] for each in self.folds], self.fold))

    def high_risk(self) -> Bools:
        """Return BSNMani's risk groups."""
        return _high_risk([each.scores["bsnmani"] for each in self.folds], self.fold)


def assign_folds(subjects: Subjects, rows: Ints, n_folds: int, rng: np.random.Generator) -> Ints:
    """Deal the ``rows`` to folds in the order of their outcomes, so that the folds are alike."""
    y, noise = subjects.y[rows], rng.random(len(rows))
    if subjects.kind == CONTINUOUS:
        y = np.floor(np.lexsort([noise, y]).argsort() / n_folds)
    # Times are not balanced too: that would make pairs within a fold easier than pairs at large.
    return np.lexsort([rng.random(len(rows)), y]).argsort() % n_folds


def run_folds(
    edges: Sequence[Floats],
    expression: Floats | None,
    technical: Floats,
    subjects: Subjects,
    fold: Ints,
    baselines: Sequence[str],
    settings: Settings,
    workers: Workers,
    rng: np.random.Generator,
) -> Repeat:
    """Fit every model once for each fold. ``edges`` has an array for each kind of network.

    What the columns of ``technical`` explain is taken out of the networks.
    """

    def run(task: tuple[int, np.random.Generator]) -> Fold:
        train, loadings = fold != task[0], []
        for each in edges:
            prepared = prepare(each[train], settings)
            u = find_subnetworks(prepared.networks, settings.n_subnetworks)
            loadings.append(_residuals(prepared.projection(u, RIDGE).loadings(each), technical, train))
            del prepared
        chosen, score = _best_regression(loadings, subjects, train, settings)
        scores, inner = {"bsnmani": score}, assign_folds(subjects, np.flatnonzero(train), N_INNER_FOLDS, task[1])
        adjusted = _residuals(edges[chosen], technical, train)
        for name in baselines:
            if name == "covariates":
                scores[name] = _best_regression([np.empty((len(fold), 0))], subjects, train, settings)[1]
                continue
            features = expression if name == "mean_expression" and expression is not None else adjusted
            ratios, covariates = (1.0,) if name == "lasso" else ELASTIC_RATIOS, subjects.covariates
            coefficients = tuned_coefficients(
                subjects.subset(train).outcome(), features[train], covariates[train], ratios, inner
            )
            scores[name] = linear_predictor(coefficients, features, covariates)
        return Fold(loadings, chosen, scores)

    tasks = list(enumerate(rng.spawn(int(fold.max()) + 1)))
    return Repeat(
        subjects.kind, fold, list(spread_tasks(run, lambda task: task, tasks, workers, "Cross-validating", "fold"))
    )


def _residuals(features: Floats, technical: Floats, train: Bools) -> Floats:
    """Take out of all subjects' features the slopes on ``technical`` that the training set shows."""
    if not technical.size:
        return features
    centred = technical - technical[train].mean(axis=0)
    return features - centred @ (np.linalg.pinv(centred * train[:, None]) @ features)


def linear_predictor(coefficients: Floats, features: Floats, covariates: Floats) -> Floats:
    """Apply coefficients of raw features and covariates, and an intercept."""
    n_features = features.shape[1]
    return features @ coefficients[:n_features] + covariates @ coefficients[n_features:-1] + coefficients[-1]


def prediction(kind: str, eta: Floats) -> Floats:
    """Return the probability of a binary outcome; otherwise the value, or the log of the relative hazard."""
    return expit(eta) if kind == BINARY else eta


def _held_out(scores: Sequence[Floats], fold: Ints) -> Floats:
    """Take each subject's score from the fold that left it out."""
    return np.array(scores)[fold, np.arange(len(fold))]


def _high_risk(scores: Sequence[Floats], fold: Ints) -> Bools:
    """Tell who scores above the median of those who trained the model."""
    return _held_out([score - np.median(score[fold != number]) for number, score in enumerate(scores)], fold) > 0


def log_rank_pvalue(
    repeat: Repeat, subjects: Subjects, settings: Settings, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the risk groups' log-rank chi-square, and a one-sided p from shuffling outcomes within blocks.

    Each subject helps to group the others, so the statistic is not chi-square. Every shuffle therefore repeats all
    that saw an outcome: the choice of network and the regression.
    """
    assert subjects.duration is not None
    fold, folds, blocks = repeat.fold, repeat.folds, repeat.blocks

    def statistic(order: Ints, duration: Floats = subjects.duration) -> float:
        shuffled = subjects._replace(y=subjects.y[order], duration=duration[order])
        scores = [_best_regression(each.loadings, shuffled, fold != n, settings)[1] for n, each in enumerate(folds)]
        return log_rank(duration[order], shuffled.y, _high_risk(scores, fold))

    observed, exceedances, by_block = statistic(np.arange(len(fold))), 0, np.argsort(blocks, kind="stable").argsort()
    with progress(MAX_SHUFFLES, "Log-rank test", "shuffle") as bar:
        for shuffle in range(1, MAX_SHUFFLES + 1):
            exceedances += statistic(np.lexsort([rng.random(len(fold)), blocks])[by_block]) >= observed - 1e-9
            if exceedances == ENOUGH_EXCEEDANCES:
                return observed**2, exceedances / shuffle
            bar.update()
    return observed**2, (exceedances + 1) / (MAX_SHUFFLES + 1)


def _best_regression(
    candidates: Sequence[Floats], subjects: Subjects, train: Bools, settings: Settings
) -> tuple[int, Floats]:
    """Choose the loadings of the highest marginal likelihood, and score all subjects by them."""
    fits = [settings.predictive_fit(subjects.subset(train), loadings[train]) for loadings in candidates]
    best = int(np.argmax([evidence for _, evidence in fits]))
    return best, linear_predictor(fits[best][0], candidates[best], subjects.covariates)
