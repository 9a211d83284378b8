import time

import numpy as np
import pandas as pd
from anndata import AnnData
from threadpoolctl import threadpool_limits

from .._core.bsnmani.modules import Modules, find_modules
from .._data.counts import check_gene_names
from .._data.fits import MIN_GENES, check_free, fit_checksum, module_names, read_fit
from .._data.options import check_adata, check_count, logger
from .._data.results import read_varm, write_info

MAX_NEIGHBORS = 20
#: Of a genes-by-genes matrix for each subnetwork, and a few to work in.
MAX_FUSION_BYTES = 2**32


def modules(
    cohort: AnnData,
    key: str = "bsnmani",
    *,
    n_modules: int | None = None,
    n_neighbors: int | None = None,
    min_membership: float = 0.95,
    n_hubs: int = 3,
    key_added: str = "modules",
    rng: int | np.random.Generator | None = 0,
) -> None:
    """Group the genes that take the same part in BSNMani's subnetworks, and order them for heatmaps.

    The subnetworks are joined by similarity network fusion, and a Gaussian mixture divides the genes.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.bsnmani` ran on, or a subset of it.
    key
        That tool's ``key_added``.
    n_modules
        Components of the mixture. By default BIC chooses up to 9, or a third of the genes.
    n_neighbors
        Neighbours of each gene in the fusion: by default 20, or a fifth of the genes if that is fewer.
    min_membership
        A gene is in no module if its probability of the likeliest is below this.
    n_hubs
        How many of each module's most connected genes are its hubs.
    key_added
        Key of the results.
    rng
        Seed of the mixture.

    Returns
    -------
    Nothing. Writes a table to ``varm[key_added]`` and the settings to ``uns[key_added]``. Read it with
    :func:`~scspatialde.get.modules`.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort()
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.tl.modules(cohort)
    >>> cohort.varm["modules"]["module"].value_counts(sort=False).tolist()
    [8, 7, 8, 7]
    """
    started = time.perf_counter()
    check_adata(cohort)
    check_gene_names(cohort)
    info, u = read_fit(cohort, key, "bsnmani"), np.asarray(read_varm(cohort, key))
    check_free(cohort, key_added, "modules", {key_added: "varm"})
    n_neighbors = int(np.clip(cohort.n_vars // 5, 2, MAX_NEIGHBORS)) if n_neighbors is None else n_neighbors
    _check_options(u, n_modules, n_neighbors, min_membership, n_hubs)

    scale = np.hypot(*info["diagnostics"][["loading_mean", "loading_sd"]].to_numpy().T)
    with threadpool_limits(1):  # The mixture's arrays are too small to gain from threads.
        seed = int(np.random.default_rng(rng).integers(2**32))
        found = find_modules(u, scale, n_modules, n_neighbors, min_membership, seed)
    if found.module.max() < 0:
        raise ValueError(f"No gene has a membership of {min_membership}. Lower `min_membership` or `n_modules`.")

    params = {
        "tool": "modules",
        "key": key,
        "n_modules": int(found.module.max()) + 1,
        "n_neighbors": int(n_neighbors),
        "min_membership": float(min_membership),
        "n_hubs": int(n_hubs),
    }
    cohort.varm[key_added] = _table(found, u, n_hubs).set_axis(cohort.var_names.copy())
    write_info(cohort, key_added, params=params, fit_checksum=fit_checksum(info))
    logger.info("Found %d modules in %.1f s.", params["n_modules"], time.perf_counter() - started)


def _check_options(u: np.ndarray, n_modules: int | None, n_neighbors: int, min_membership: float, n_hubs: int) -> None:
    n_genes, n_subnetworks = u.shape
    if n_genes < MIN_GENES:
        raise ValueError(f"Modules need at least {MIN_GENES} genes, and the cohort has {n_genes}.")
    check_count(n_hubs, "n_hubs")
    for name, value, least in [
        ("n_modules", 1 if n_modules is None else n_modules, 1),
        ("n_neighbors", n_neighbors, 2),
    ]:
        check_count(value, name)
        if not least <= value < n_genes:
            raise ValueError(f"With {n_genes} genes, `{name}` must be between {least} and {n_genes - 1}, not {value}.")
    if not 0 <= min_membership <= 1:
        raise ValueError(f"`min_membership` is a probability, between 0 and 1, not {min_membership!r}.")
    if (needed := 4 * (n_subnetworks + 6) * n_genes**2) > MAX_FUSION_BYTES:
        raise ValueError(
            f"Fusing {n_subnetworks} subnetworks of {n_genes:,} genes would need {needed / 2**30:.1f} GB, and the "
            "limit is 4. Subset the cohort to the genes of large weight, or fit fewer subnetworks."
        )


def _table(found: Modules, u: np.ndarray, n_hubs: int) -> pd.DataFrame:
    names = module_names(int(found.module.max()) + 1)
    table = pd.DataFrame(found._asdict()).assign(module=pd.Categorical.from_codes(found.module, names))
    # Genes of no module come last, by their weight in the first subnetwork.
    ordered = table.assign(first=u[:, 0]).sort_values(
        ["module", "connectivity", "first"], ascending=[True, False, False]
    )
    table["hub"] = ordered.groupby("module", observed=True).cumcount() < n_hubs
    table["order"] = ordered.index.argsort()
    return table
