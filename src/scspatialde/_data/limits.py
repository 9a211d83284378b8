"""Limits that several tools share: of the memory for their results, and of the size of numbers."""

from collections.abc import Sequence

import numpy as np

MAX_BYTES = 2**34
MAX_MAGNITUDE = 1e30
#: About 40 columns of floats.
TABLE_BYTES_PER_GENE = 320


def check_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse arrays of more than ``MAX_BYTES``. ``what`` is the subject of the message."""
    if needed > MAX_BYTES:
        raise ValueError(
            f"{what} would need {needed / 2**30:,.1f} GB, and the limit is {MAX_BYTES // 2**30} GB. {remedy}"
        )


def check_tables(n_genes: int, n_comparisons: int) -> None:
    """Refuse tables of results that are too large."""
    check_memory(
        TABLE_BYTES_PER_GENE * n_genes * n_comparisons,
        f"The tables of {n_genes:,} genes in {n_comparisons:,} comparisons",
        "Drop rarely detected genes from the object, or test fewer splits or contrasts at a time.",
    )


def check_fits(n_genes: int, n_samples: Sequence[int], n_nodes: int = 0) -> None:
    """Refuse fits of SpatialDENet that are too large. ``n_samples`` has a number for each split and region."""
    # Three covariance matrices and the stored half of each, and a field, all in single precision.
    per_gene = 18 * int(np.square(n_samples).sum()) + 4 * n_nodes * len(n_samples)
    check_memory(
        n_genes * per_gene,
        f"The fits of {n_genes:,} genes in {len(n_samples):,} splits and regions of up to {max(n_samples)} samples"
        + (f" and {n_nodes:,} nodes" if n_nodes else ""),
        "Drop rarely detected genes from the object, or test a few splits at a time with `mask_obs`.",
    )


def check_magnitude(largest: float, what: str) -> None:
    """Refuse values whose squares or sums would overflow or vanish. ``largest`` is their greatest absolute value."""
    if not 1 / MAX_MAGNITUDE <= largest <= MAX_MAGNITUDE:
        raise ValueError(
            f"{what} has values of up to {largest:.3g} in size, outside the limits of {1 / MAX_MAGNITUDE:g} to "
            f"{MAX_MAGNITUDE:g}. Give them in another unit."
        )
