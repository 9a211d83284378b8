"""How well planted modules are found."""

import numpy as np
from common import print_table
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from scspatialde._core.bsnmani.fusion import fuse
from scspatialde._core.bsnmani.modules import _mixture, find_modules

#: Genes, subnetworks, genes in each, and the sd of the noise on weights of about 1.
PLANTED = [(30, 3, 8, 0.1), (140, 4, 28, 0.1), (140, 4, 28, 0.2), (140, 8, 15, 0.1), (500, 4, 25, 0.1)]
rng = np.random.default_rng(0)


def planted(n_genes: int, n_subnetworks: int, size: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return weights with a module for each subnetwork and one of the other genes, and the modules."""
    module = np.minimum(np.arange(n_genes) // size, n_subnetworks)
    u = np.eye(n_subnetworks + 1)[module, :-1] * rng.uniform(0.6, 1.4, (n_genes, 1))
    u += rng.normal(0, noise, u.shape)
    return u / np.linalg.norm(u, axis=0), module


def recovery(n_genes: int, n_subnetworks: int, size: int, noise: float) -> dict[str, float]:
    """Return the adjusted Rand index of the modules, and of the same mixture on the leading eigenvectors."""
    (u, truth), n_neighbors = planted(n_genes, n_subnetworks, size, noise), min(n_genes // 5, 20)
    leading = np.linalg.eigh(fuse(u, n_neighbors))[1][:, -n_subnetworks - 1 : -1]
    found = {
        "default": find_modules(u, np.ones(n_subnetworks), None, n_neighbors, 0, 0).module,
        "eigenvectors": _mixture(leading / leading.std(axis=0).max(), None, 0).argmax(axis=1),
    }
    return {name: adjusted_rand_score(truth, module) for name, module in found.items()}


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table({str(case): [recovery(*case) for _ in range(10)] for case in PLANTED}, "Case")
