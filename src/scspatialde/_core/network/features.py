"""Describe each node by a few principal components of its expression."""

import numpy as np

from ..types import Floats, Ints
from .alignment import align_sections, robust_projection

MAX_GENES = 2000
DECIMALS = 8
#: With fewer genes than this for each component, a gene would be adjusted for by itself.
GENES_PER_COMPONENT = 4
#: Variance of a log profile that deeper counting does not remove; it keeps abundant genes from outweighing the rest.
VARIANCE_FLOOR = 0.1
MAX_OVERFIT = 3.0


def plain_components(sums: Floats, n_pcs: int) -> Floats:
    """Principal components of the nodes' profiles, condition and subject effects included."""
    profiles, _, _ = _log_profiles(sums)
    return _standardise(profiles @ _principal_directions(profiles, n_pcs)[0])


def blind_components(sums: Floats, section: Ints, n_pcs: int) -> Floats:
    """Components that say what tissue a node is, whichever section it lies in.

    The directions come from differences inside sections, to which no effect on a whole section can contribute.
    ``section`` must be sorted.
    """
    profiles, reliability, uniform = _log_profiles(sums)
    starts = np.searchsorted(section, np.arange(section.max() + 1))
    means = np.add.reduceat(profiles * reliability, starts) / np.maximum(np.add.reduceat(reliability, starts), 1e-12)
    within = (profiles - means[section]) * (reliability > 0)

    most = min(n_pcs, profiles.shape[1] // GENES_PER_COMPONENT)
    directions, singular = _principal_directions(within * np.sqrt(reliability), most)
    if directions.shape[1] == 0:
        return np.zeros((len(sums), 1))
    freedom = len(sums) - len(means)
    directions = directions[:, : _count_above_noise(singular, freedom, profiles.shape[1])]
    # Changed genes also change the totals, and so move all other genes alike. That direction is fitted and dropped.
    projection = robust_projection(means, np.column_stack([directions, uniform]))[:, :-1]
    features = (means @ projection * _overfit(singular, directions.shape[1], freedom))[section] + within @ projection
    return _standardise(align_sections(features, section))


def _log_profiles(sums: Floats) -> tuple[Floats, Floats, Floats]:
    """Return centred, weighted log expression (nodes by genes), and what is needed to use it.

    That is a column of the nodes' reliability, and the direction in which all genes rise alike.
    """
    depth, total = sums.sum(axis=1, keepdims=True), sums.sum(axis=0)
    kept = (total > 0) & (total >= np.sort(total)[-MAX_GENES:][0])
    share, typical_depth = total[kept] / total.sum(), np.median(depth[depth > 0])
    # The offset is relative to the expected count, so that it does not turn depth into a feature.
    profiles = np.log(sums[:, kept] / (np.maximum(depth, 1) * share) + 0.5)
    weight = 1 / (VARIANCE_FLOOR + 1 / (typical_depth * share))
    profiles -= profiles.mean(axis=0)
    profiles -= np.average(profiles, axis=1, weights=weight, keepdims=True)
    return profiles * np.sqrt(weight), np.minimum(depth / typical_depth, 1), np.sqrt(weight / weight.sum())


def _principal_directions(centred: Floats, most: int) -> tuple[Floats, Floats]:
    """Return the leading directions, genes by components, and all singular values, from the smaller Gram matrix."""
    wide = centred.shape[0] < centred.shape[1]
    values, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    singular = np.sqrt(np.maximum(values[::-1], 0))
    n_kept = min(most, int((singular > 1e-6 * max(singular[0], 1)).sum()))
    vectors = vectors[:, ::-1][:, :n_kept]
    return (centred.T @ vectors / singular[:n_kept] if wide else vectors), singular


def _count_above_noise(singular: Floats, n_rows: int, n_columns: int) -> int:
    """At least one; otherwise by Gavish and Donoho's hard threshold for an unknown level of noise."""
    rank = min(n_rows, n_columns)
    factor = np.polyval([0.56, -0.95, 1.82, 1.43], rank / max(n_rows, n_columns))
    return max(int((singular > factor * np.median(singular[:rank])).sum()), 1)


def _overfit(singular: Floats, n_kept: int, n_rows: int) -> Floats:
    """Return by what factor the rows that gave the leading directions score higher on them than new rows would.

    The directions lean towards those rows' noise. The sections' means are new rows, so without this factor the field
    would be fitted on one scale and applied on a smaller one.
    """
    kept, noise = singular[:n_kept, None] ** 2, singular[n_kept:] ** 2
    # The expansion fails for a direction that hardly stands out from the noise.
    return np.minimum(1 + (noise / np.maximum(kept - noise, 1e-12)).sum(axis=1) / n_rows, MAX_OVERFIT)


def _standardise(features: Floats) -> Floats:
    """Centre, and scale to a total variance of 1."""
    if features.shape[1] == 0:
        return np.zeros((len(features), 1))
    centred = features - features.mean(axis=0)
    # Alignment lays sections of one node on top of each other. Neither rounding errors nor the arbitrary sign of a
    # component may then decide which of them are linked.
    signs = np.where((centred**3).sum(axis=0) < 0, -1, 1)
    return np.ascontiguousarray((signs * centred / np.sqrt(centred.var(axis=0).sum())).round(DECIMALS))
