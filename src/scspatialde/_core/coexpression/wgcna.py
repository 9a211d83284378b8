"""WGCNA: from correlations to adjacency and topological overlap, and the choice of the power."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from ..types import Floats
from .correlation import without

NetworkType = Literal["unsigned", "signed", "hybrid"]
Output = Literal["correlation", "fisher", "adjacency", "tom"]

#: The powers to try, and the fit that the first must exceed, for each method.
POWER_RULES = {
    "wgcna": ((*range(1, 11), *range(12, 21, 2)), 0.85),
    "hdwgcna": ((*range(4, 11), *range(12, 31, 2)), 0.8),
}
#: WGCNA's customary powers, for networks that are not scale-free at any.
FALLBACK_POWER = {"unsigned": 6, "signed": 12, "hybrid": 6}
N_BINS = 10
#: Keeps Fisher's z finite.
MAX_CORRELATION = 0.99999


def similarity(correlation: Floats, network_type: NetworkType) -> Floats:
    """Return the adjacency at power 1, with a diagonal of 0. Constant genes stay unconnected."""
    if network_type == "signed":
        result = without((1 + correlation) / 2, np.diagonal(correlation) == 0)
    else:
        result = np.abs(correlation) if network_type == "unsigned" else np.maximum(correlation, 0)
    np.fill_diagonal(result, 0)
    return result


def topological_overlap(adjacency: Floats) -> Floats:
    """Return how far two genes share their neighbours. The adjacency has a diagonal of 0."""
    degree = adjacency.sum(axis=1)
    return (adjacency @ adjacency.T + adjacency) / (np.minimum.outer(degree, degree) + 1 - adjacency)


def transform(correlation: Floats, output: Output, network_type: NetworkType, power: float) -> Floats:
    """Return the network that ``output`` names. Its diagonal is 1, or 0 for Fisher's z."""
    if output == "correlation":
        network = correlation.copy()
    elif output == "fisher":
        network = np.arctanh(np.clip(correlation, -MAX_CORRELATION, MAX_CORRELATION))
    else:
        adjacency = similarity(correlation, network_type) ** power
        network = topological_overlap(adjacency) if output == "tom" else adjacency
    np.fill_diagonal(network, output != "fisher")
    return network


def scale_free_fit(degree: Floats) -> float:
    """Return R² of the degrees' log share on their log, made negative if hubs are commoner than other genes."""
    if len(degree) < 2 or np.ptp(degree) <= 1e-9 * degree.max():
        return 0.0
    edges = np.linspace(degree.min(), degree.max(), N_BINS + 1)
    label = np.searchsorted(edges[1:-1], degree)
    counts, sums = np.bincount(label, minlength=N_BINS), np.bincount(label, degree, minlength=N_BINS)
    if np.ptp(counts) == 0:
        return 0.0
    mean = np.divide(sums, counts, out=(edges[1:] + edges[:-1]) / 2, where=sums > 0)
    r = np.corrcoef(np.log10(mean), np.log10(counts / len(degree) + 1e-9))[0, 1]
    return float(-r * abs(r))


def scale_free_fits(correlation: Floats, network_type: NetworkType, powers: Iterable[int]) -> list[float]:
    """Return the fit at each power, among the genes that vary."""
    base, varies = similarity(correlation, network_type), np.diagonal(correlation) > 0
    return [scale_free_fit((base**power).sum(axis=1)[varies]) for power in powers]


def choose_power(correlations: Floats, network_type: NetworkType, method: str) -> tuple[int, bool]:
    """Return the lowest power at which the median subject is scale-free, or else the fallback; and whether one was.

    All subjects get one power: otherwise it, and not their biology, would set their edges apart.
    """
    powers, needed = POWER_RULES[method]
    fits = np.median([scale_free_fits(each, network_type, powers) for each in correlations], axis=0)
    good = np.flatnonzero(fits > needed)
    return (powers[good[0]], True) if len(good) else (FALLBACK_POWER[network_type], False)
