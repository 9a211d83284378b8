"""The cohort: an AnnData of subjects by genes, with a network for each subject in ``obsm``."""

from collections.abc import Mapping
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from anndata import AnnData

from .counts import check_gene_names
from .options import FORMAT_VERSION, check_adata, suggest
from .results import check_format

NETWORK_KEY = "network"
#: The column of ``var`` with each gene's row in the networks, which anndata does not subset by gene.
POSITION = "network_position"
#: The key in ``obsm`` of a checksum of the genes that each subject's network was built on, to expose a wrong join.
GENE_ORDER = "network_genes"
MAX_GENES = 5000
MAX_NETWORK_BYTES = 2**34
#: The most by which a network may differ from its transpose, as a share of its largest entry.
ASYMMETRY = 1e-4


def check_size(n_subjects: int, n_genes: int) -> None:
    """Refuse networks that would be too large, before they are made."""
    needed = 8 * n_subjects * n_genes**2
    if n_genes > MAX_GENES or needed > MAX_NETWORK_BYTES:
        raise ValueError(
            f"Networks of {n_genes:,} genes for {n_subjects:,} subjects need {needed / 2**30:,.1f} GB. The limits are "
            f"{MAX_GENES:,} genes and {MAX_NETWORK_BYTES // 2**30} GB. Choose fewer genes, such as the most variable."
        )


def make_cohort(
    networks: np.ndarray, obs: pd.DataFrame, var: pd.DataFrame, means: np.ndarray | None, params: Mapping[str, Any]
) -> AnnData:
    """Assemble a cohort. ``means`` is the expression, subjects by genes, and ``params`` says how it was made."""
    return AnnData(
        means,
        obs=obs,
        var=var.assign(**{POSITION: np.arange(len(var))}),
        obsm={NETWORK_KEY: networks, GENE_ORDER: np.full((len(obs), 1), crc32("\n".join(var.index).encode()))},
        uns={"coexpression": {"format_version": FORMAT_VERSION, "params": dict(params)}},
    )


def builder_of(cohort: AnnData, key: str) -> dict[str, Any]:
    """Return the settings that built the networks, as far as they are on record."""
    params = cohort.uns.get("coexpression", {}).get("params", {})
    return dict(params) if key == NETWORK_KEY and params.get("method") else {}


def read_networks(cohort: AnnData, key: str, genes: pd.Index | None = None) -> np.ndarray:
    """Return checked networks of the ``genes``, or of ``var_names``. They may share memory with the user's."""
    check_adata(cohort)
    check_gene_names(cohort)
    check_format(cohort.uns.get("coexpression"), "coexpression")
    stored = [name for name, value in cohort.obsm.items() if np.ndim(value) == 3]
    if key not in stored:
        remedy = (
            suggest(key, stored) if stored else "Make a cohort with `pp.coexpression` or `pp.cohort_from_networks`."
        )
        raise KeyError(f"No networks in `obsm[{key!r}]`. {remedy}")
    if len(np.unique(cohort.obsm.get(GENE_ORDER, []))) > 1:
        raise ValueError(
            "The cohort joins subjects whose networks were built on other genes, or in another order. Stack their "
            "`get.networks` on the same genes, and pass that to `pp.cohort_from_networks`."
        )
    if POSITION not in cohort.var:
        raise KeyError(
            f"`var[{POSITION!r}]` is gone, so the networks cannot be matched to the genes. `anndata.concat` keeps it "
            "with `merge='same'`, if all cohorts were built on the same genes in the same order."
        )
    networks, position = (
        np.asarray(cohort.obsm[key]),
        cohort.var[POSITION][slice(None) if genes is None else genes].to_numpy(),
    )
    width = cohort.obsm[NETWORK_KEY].shape[1] if NETWORK_KEY in stored else networks.shape[1]
    if networks.shape[1:] != (width, width) or position.max() >= width:
        raise ValueError(
            f"The networks in `obsm[{key!r}]` have the shape {networks.shape[1:]}, which does not fit the genes that "
            "the cohort was built on. Add further networks before choosing genes."
        )
    if not np.array_equal(position, np.arange(width)):
        networks = networks[:, position[:, None], position]
    check_networks(networks, cohort.obs_names)
    return networks


def check_networks(networks: np.ndarray, subjects: pd.Index) -> None:
    """Refuse networks that are not finite and symmetric off the diagonal."""
    for subject, network in zip(subjects, networks, strict=True):
        edges = np.array(network, dtype=np.float64)
        np.fill_diagonal(edges, 0)
        if n_wrong := (~np.isfinite(edges)).sum():
            raise ValueError(
                f"The network of {subject!r} has {n_wrong} NaN or infinite edges. A gene that is constant in a subject "
                "has no correlations: set its edges to 0, or leave the gene out."
            )
        if (gap := np.abs(edges - edges.T).max()) > ASYMMETRY * np.abs(edges).max():
            raise ValueError(
                f"The network of {subject!r} is not symmetric: it differs from its transpose by up to {gap:.3g}. "
                "If the direction of an edge means nothing, pass `(network + network.T) / 2`."
            )
