"""The default model and the published one."""

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from ..types import Floats
from .field import laplacian, pair_up
from .knots import Patches
from .model import Model, Priors

#: P(tau ** -0.5 > 1) = 0.01.
FIELD_RATE = -np.log(0.01)
INTERCEPT_SD = 3.0
TREND_SD = 2.0
COVARIATE_SD = 1.0
SIZE_RATE = 0.01
PUBLISHED_VARIANCE = 1e4
PUBLISHED_SIZE_RATE = 5e-5

MIN_PROBES = 4
#: Up to this many nodes, traces are exact.
MAX_EXACT_NODES = 32


def default_model(
    patches: Patches, links: csr_array, features: Floats, lognormal: bool, rng: np.random.Generator
) -> Model:
    """Give each sample intercepts, the detection of counts a slope on depth, and the field a trend in the features."""
    n_samples = int(patches.sample.max()) + 1
    slopes = [TREND_SD**-2] * features.shape[1] + [COVARIATE_SD**-2] * 2 * patches.covariates.shape[1]
    precision = np.diag([INTERCEPT_SD**-2] * 2 * n_samples + slopes + [1.0, 0.0])
    priors = Priors(precision, True, SIZE_RATE, FIELD_RATE)
    probes = _probes(len(features), len(precision), rng)
    trend, by_depth = np.ascontiguousarray(features), float(not lognormal)
    pairs = pair_up(patches.node, patches.sample)
    return Model(patches, pairs, n_samples, laplacian(links), trend, by_depth, priors, probes, lognormal)


def published_model(patches: Patches, links: csr_array, lognormal: bool, rng: np.random.Generator) -> Model:
    """Equation 9 of the paper. The "samples" of ``patches`` are the groups, with the reference first."""
    n_conditions, n_nodes = int(patches.sample.max()) + 1, links.shape[0]
    # The paper's priors are on the reference's intercept and on the differences from it.
    differences = np.eye(n_conditions)
    differences[1:, 0] = -1
    part = differences.T @ differences / PUBLISHED_VARIANCE
    slopes = np.eye(2 * patches.covariates.shape[1]) / PUBLISHED_VARIANCE
    priors = Priors(block_diag(part, part, slopes, 1.0, 0.0), False, PUBLISHED_SIZE_RATE, FIELD_RATE)
    probes = _probes(n_nodes, len(priors.precision), rng)
    pairs = pair_up(patches.node, patches.sample)
    return Model(patches, pairs, n_conditions, laplacian(links), np.zeros((n_nodes, 0)), 0.0, priors, probes, lognormal)


def _probes(n_nodes: int, n_coefficients: int, rng: np.random.Generator) -> Floats:
    """Random signs for Hutchinson's trace estimate, the same for every gene.

    Any number from 4 to 11 would do. This rule is kept so that a seed goes on giving the same probes.
    """
    if n_nodes <= MAX_EXACT_NODES:
        return np.eye(n_nodes)
    n_probes = MIN_PROBES + -(n_coefficients + 1 + MIN_PROBES) % 8
    return rng.choice([-1.0, 1.0], (n_nodes, n_probes)) / np.sqrt(n_probes)
