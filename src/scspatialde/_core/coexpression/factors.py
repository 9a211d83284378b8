"""SpaceX's factor model: cluster c has the covariance Φ Φᵀ + Λ_c Λ_cᵀ + Ψ_c, with Φ shared and Ψ_c diagonal.

It is fitted by EM to the clusters' correlations, so the cost does not depend on the number of cells. Each factor has
a ridge of its own, which grows as the factor shrinks: this removes factors that are no stronger than sampling noise.
"""

from typing import NamedTuple

import numpy as np

from ..types import Floats
from .correlation import cosines

MAX_ITERATIONS = 200
#: The fit ends once no loading changes by more.
TOLERANCE = 2e-4
MIN_NOISE = 0.005


class Factors(NamedTuple):
    """Φ, genes by factors; Λ, clusters by genes by factors; Ψ, clusters by genes."""

    shared: Floats
    specific: Floats
    noise: Floats

    def network(self, cluster: int | None, *, with_noise: bool) -> Floats:
        """Return a cluster's correlations, or the shared ones. Without the noise, any gene can reach 1."""
        loadings = self.shared if cluster is None else np.hstack([self.shared, self.specific[cluster]])
        noise = self.noise.mean(axis=0) if cluster is None else self.noise[cluster]
        return cosines(loadings @ loadings.T + with_noise * np.diag(noise))


def fit_factors(correlations: Floats, sizes: Floats, n_factors: int) -> Factors:
    """Fit clusters by genes by genes, from ``sizes`` cells each. A gene with a diagonal of 0 is missing there."""
    variance = np.diagonal(correlations, axis1=1, axis2=2)
    seen, n_shared = variance > 0, min(n_factors, correlations.shape[1] - 1)
    shared, specific = _start(correlations, sizes, n_shared)
    first, rest, noise = slice(n_shared), slice(n_shared, None), np.ones_like(variance)
    loadings = _join(shared, specific)
    for _ in range(MAX_ITERATIONS):
        # Expected products of genes with factors, and of factors with factors.
        scaled = loadings * (seen / noise)[..., None]
        uncertainty = np.linalg.inv(np.eye(loadings.shape[2]) + loadings.mT @ scaled)
        regression = scaled @ uncertainty
        cross = correlations @ regression
        second = uncertainty + regression.mT @ cross

        weight = sizes[:, None] * seen / noise
        pull = weight[..., None] * (cross[..., first] - specific @ second[:, rest, first])
        shared = _shrink(np.tensordot(weight.T, second[:, first, first], 1), pull.sum(axis=0), shared)
        pull = weight[..., None] * (cross[..., rest] - shared @ second[:, first, rest])
        specific = _shrink(weight[..., None, None] * second[:, None, rest, rest], pull, specific)

        previous, loadings = loadings, _join(shared, specific)
        left = variance + (loadings * (loadings @ second - 2 * cross)).sum(axis=2)
        noise = np.where(seen, np.maximum(left, MIN_NOISE), 1)
        if np.abs(loadings - previous).max(initial=0) < TOLERANCE:
            break
    # What is left of a removed factor is rounding error, which scaling without the noise would blow up.
    shared, specific = (part * (np.abs(part).max(axis=-2, keepdims=True) > TOLERANCE) for part in (shared, specific))
    return Factors(shared, specific * seen[..., None], noise)


def _start(correlations: Floats, sizes: Floats, n_factors: int) -> tuple[Floats, Floats]:
    """Start Φ from the mean edges. A factor can leave Φ later, but one that its ridge has removed cannot return."""
    n_clusters, n_genes, _ = correlations.shape
    edges = correlations * (1 - np.eye(n_genes))
    varies = np.diagonal(correlations, axis1=1, axis2=2) > 0
    seen = varies[:, :, None] & varies[:, None, :]
    shared = _leading(np.tensordot(sizes, edges, 1) / np.maximum(np.tensordot(sizes, seen, 1), 1), n_factors)
    if n_clusters == 1:
        return shared, np.empty((1, n_genes, 0))
    return shared, np.stack([_leading(each, n_factors) for each in seen * (edges - shared @ shared.T)])


def _leading(matrix: Floats, n_factors: int) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :n_factors]


def _join(shared: Floats, specific: Floats) -> Floats:
    return np.concatenate([np.broadcast_to(shared, (len(specific), *shared.shape)), specific], axis=2)


def _shrink(precision: Floats, pull: Floats, current: Floats) -> Floats:
    """Solve for each gene's loadings, with a prior variance for each factor of its mean squared ``current`` loading."""
    ridge = 1 / np.maximum((current**2).mean(axis=-2), 1e-12)
    return np.linalg.solve(precision + ridge[..., None, None, :] * np.eye(ridge.shape[-1]), pull[..., None])[..., 0]
