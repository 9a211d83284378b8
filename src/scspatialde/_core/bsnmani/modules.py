"""Modules of genes that take the same part in the subnetworks."""

from typing import NamedTuple

import numpy as np

from ..types import Floats, Ints
from .fusion import fuse

MAX_MODULES, GENES_PER_MODULE, N_STARTS = 9, 3, 5
#: Added to each component's variance, as a share of the widest coordinate's. Without it, a few genes that happen to
#: lie close together would make a module.
VARIANCE_FLOOR = 0.05


class Modules(NamedTuple):
    """One value a gene."""

    #: From 0, by their strongest subnetwork; -1 for a gene in none.
    module: Ints
    #: The probability of its likeliest component.
    membership: Floats
    #: The mean size of its modelled edges to the others of its module.
    connectivity: Floats


def find_modules(
    u: Floats, scale: Floats, n_modules: int | None, n_neighbors: int, min_membership: float, seed: int
) -> Modules:
    """Cluster the genes. ``scale`` is the typical size of each subnetwork's loadings."""
    # By weight, so that ties and the mixture's starts do not depend on the order of the genes.
    order = np.lexsort(u.T)
    probabilities = _mixture(_embed(u[order], n_neighbors), n_modules, seed)[order.argsort()]
    membership = probabilities.max(axis=1)
    component = np.where(membership >= min_membership, probabilities.argmax(axis=1), -1)

    groups = [np.flatnonzero(component == each) for each in np.unique(component[component >= 0])]
    module, connectivity = np.full(len(u), -1), np.full(len(u), np.nan)
    for number, genes in enumerate(sorted(groups, key=lambda genes: _rank(u[genes], len(u)))):
        sizes = np.abs(u[genes])
        module[genes] = number
        connectivity[genes] = (sizes * (sizes.sum(axis=0) - sizes)) @ scale / max(len(genes) - 1, 1)
    return Modules(module, membership, connectivity)


def _embed(u: Floats, n_neighbors: int) -> Floats:
    """Project the rows of the fused matrix on the subnetworks.

    Its leading eigenvectors would follow noise: a gene is in few subnetworks, and its weights in the rest are chance.
    """
    # Single precision halves the memory, and is quicker.
    rows = fuse(u.astype(np.float32), n_neighbors) @ u
    # Long rows are drawn in, so that a module's strong and weak genes lie together.
    squares = np.square(rows).sum(axis=1, keepdims=True)
    rows /= np.sqrt(squares + squares.mean())
    return rows / (rows.std(axis=0).max() or 1.0)


def _mixture(x: Floats, n_modules: int | None, seed: int) -> Floats:
    """Return genes by components, whose number BIC chooses unless it is given."""
    from sklearn.mixture import GaussianMixture  # Slow to import.

    most = int(np.clip(len(x) // GENES_PER_MODULE, 1, MAX_MODULES))
    options = {"covariance_type": "spherical", "reg_covar": VARIANCE_FLOOR, "n_init": N_STARTS, "max_iter": 1000}
    fits = [
        GaussianMixture(n, random_state=seed, **options).fit(x)
        for n in (range(1, most + 1) if n_modules is None else [n_modules])
    ]
    return min(fits, key=lambda fit: fit.bic(x)).predict_proba(x)


def _rank(weights: Floats, n_genes: int) -> tuple[bool, int, float]:
    """Sort modules by the subnetwork that they weigh most in, with those of less than average weight last."""
    squares = np.square(weights).mean(axis=0)
    return bool(squares.max() < 1 / n_genes), int(squares.argmax()), -float(squares.max())
