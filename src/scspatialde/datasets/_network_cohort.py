import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from .._data.cohort import make_cohort


def network_cohort(
    *,
    n_subjects: int = 100,
    n_genes: int = 30,
    n_subnetworks: int = 3,
    noise: float = 0.05,
    signal: float = 2.0,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate a cohort from BSNMani's own model, with an outcome of each kind.

    Each subnetwork is a module of genes, and some genes are in none. Risk rises with the loading on the first, falls
    with that on the second, and rises with age.

    Parameters
    ----------
    n_subjects, n_genes, n_subnetworks
        The sizes.
    noise
        Standard deviation of an edge about the model. Edges within a module are around 0.4.
    signal
        Standard deviation of the part of the risk that the networks explain.
    rng
        Seed.

    Returns
    -------
    A cohort with the covariates ``age`` and ``sex`` and the outcomes ``score``, ``relapse``, and ``months`` with
    ``died``. The truth is in ``obs["true_risk"]``, ``obsm["true_loadings"]``, ``var["module"]`` and
    ``varm["true_subnetworks"]``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> ssd.get.networks(ssd.datasets.network_cohort()).shape
    (100, 30, 30)
    """
    rng = np.random.default_rng(rng)
    module = np.arange(n_genes) * (n_subnetworks + 1) // n_genes
    u = np.equal.outer(module, np.arange(n_subnetworks)) * rng.uniform(0.6, 1.4, (n_genes, 1))
    u /= np.linalg.norm(u, axis=0)
    trait, age = rng.normal(size=(n_subjects, n_subnetworks)), rng.normal(size=n_subjects)
    loadings = np.bincount(module)[:n_subnetworks] * (np.linspace(0.5, 0.3, n_subnetworks) + 0.12 * trait)

    networks = np.empty((n_subjects, n_genes, n_genes))
    for network, own in zip(networks, loadings, strict=True):
        half = np.triu(u * own @ u.T + rng.normal(0, noise, network.shape), 1)
        network[:] = half + half.T + np.eye(n_genes)

    effect = np.array([1.0, -1.0])[:n_subnetworks]
    risk = trait[:, :2] @ effect * signal / np.linalg.norm(effect) + 0.5 * age
    lifetime, follow_up = (
        50 * (rng.exponential(size=n_subjects) / np.exp(risk)) ** 0.8,
        rng.uniform(20, 150, n_subjects),
    )
    clinical = {
        "age": 62 + 9 * age,
        "sex": pd.Categorical(rng.choice(["female", "male"], n_subjects)),
        "score": risk + rng.normal(size=n_subjects),
        "relapse": rng.random(n_subjects) < expit(risk),
        "months": np.minimum(lifetime, follow_up),
        "died": lifetime < follow_up,
        "true_risk": risk,
    }
    obs = pd.DataFrame(clinical, index=[f"patient{number:03}" for number in range(n_subjects)])
    var = pd.DataFrame(
        {"module": np.where(module < n_subnetworks, module, -1)}, index=[f"gene{number}" for number in range(n_genes)]
    )
    cohort = make_cohort(networks, obs, var, None, {"method": None})
    cohort.obsm["true_loadings"], cohort.varm["true_subnetworks"] = loadings, u
    return cohort
