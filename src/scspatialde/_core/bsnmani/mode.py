"""The subnetworks that fit best, and how many the networks support. No outcome is seen here."""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from ..types import Floats
from .networks import Networks, best_loadings, project, unpack, weighted_sums
from .stiefel import polar, preconditioner

#: Without it, a subnetwork could shrink onto one gene's missing diagonal, with loadings that grow without bound.
RIDGE = 0.01
#: The most subnetworks that are chosen from the data, as in the paper's search.
MAX_CHOSEN = 8
#: A further subnetwork must add this share to what the others explain, in all or between subjects.
MIN_GAIN = 0.03
#: The number of directions that are tried as the start of a further subnetwork.
N_CANDIDATES = 3


def find_subnetworks(networks: Networks, n_subnetworks: int | None) -> Floats:
    """Add subnetworks one at a time, refitting all, up to the given number or while they matter.

    They are returned with the strongest first, and with their largest entries positive.
    """
    n_subjects, n_genes = len(networks.edges), networks.n_genes
    squared, total = np.zeros((n_genes, n_genes)), networks.squares()
    for edges in networks.edges:
        matrix = unpack(edges, np.zeros(n_genes))
        squared += matrix @ matrix.T

    u, before = np.empty((n_genes, 0)), np.zeros(2)
    while u.shape[1] < (n_subnetworks or max(min(MAX_CHOSEN, n_genes // 2), 1)):
        larger = refit(networks, np.column_stack([u, _next_direction(networks, u, squared)]))
        after = explained(networks, larger)
        noise = max(total - after[0], 0) / max(networks.n_values - larger.shape[1] * (n_subjects + n_genes), 1)
        # What the best direction can take from pure noise, by Gordon's inequality, with a margin.
        above_noise = after[0] - before[0] > noise * (np.sqrt(n_subjects) + np.sqrt(2 * n_genes) + 2) ** 2
        if n_subnetworks is None and u.size and not (above_noise and (after > (1 + MIN_GAIN) * before).any()):
            break
        u, before = larger, after
    u = u[:, np.argsort(-(best_loadings(networks, u, RIDGE) ** 2).sum(axis=0), kind="stable")]
    return u * np.sign(u[np.abs(u).argmax(axis=0), np.arange(u.shape[1])])


def explained(networks: Networks, u: Floats) -> Floats:
    """Return the sum of squares that the subnetworks explain: in all, and of the subjects' differences."""
    products, gram = project(networks, u)
    inverse = np.linalg.pinv(gram, hermitian=True)
    return np.array([np.vdot(each @ inverse, each) for each in (products, products - products.mean(axis=0))])


def refit(networks: Networks, start: Floats, weights: Floats | float = 1.0, tolerance: float = 1e-9) -> Floats:
    """Climb to the nearest maximum. ``weights`` says how often each subject counts."""
    scaled = best_loadings(networks, start, RIDGE) * np.sqrt(weights)[..., None]
    size = np.vdot(scaled, scaled) + 1e-300
    # Stretching the columns changes nothing, so the floor only bounds the steps of the weakest.
    step = preconditioner(start, scaled / np.sqrt(size), 1e-3)

    def loss(z: Floats) -> tuple[float, Floats]:
        u, pull_back = polar(start + step(z.reshape(start.shape)))
        products, gram = project(networks, u)
        loadings = products @ np.linalg.inv(gram + RIDGE * np.eye(len(gram)))
        gradient = 2 * step(pull_back(weighted_sums(networks, u, loadings, weights).times(u)))
        return -((loadings * products).T * weights).sum() / (2 * size), -gradient.ravel() / size

    options = {"ftol": tolerance, "gtol": 0, "maxiter": 300}
    best = minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options).x
    return polar(start + step(best.reshape(start.shape)))[0]


def _next_direction(networks: Networks, u: Floats, squared: Floats) -> Floats:
    """Choose among the leading directions that ``u`` leaves of the summed squared networks."""
    n_genes, n_found = u.shape
    left = squared - u @ (u.T @ squared)
    left = left - left @ u @ u.T - (np.trace(squared) + 1) * u @ u.T
    candidates = eigh(left, subset_by_index=[n_genes - min(N_CANDIDATES, n_genes - n_found), n_genes - 1])[1]
    return max(candidates.T, key=lambda direction: explained(networks, np.column_stack([u, direction]))[0])
