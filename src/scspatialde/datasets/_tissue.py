"""The tissue that the spatial simulators share: a mosaic of five kinds of region."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax

from .._core.types import Floats
from ._assemble import Section

N_REGIONS = 5
N_LOBES = 16
#: Width of the border between two lobes, in a section of side 1.
BORDER = 0.02


def region_profiles(rng: np.random.Generator, n_genes: int) -> Floats:
    """Mean counts, regions by genes, that average 1. All genes differ a little by region; a third mark one."""
    marked = np.equal.outer(np.arange(N_REGIONS), rng.integers(3 * N_REGIONS, size=n_genes))
    log_mean = rng.normal(0, 1.2, n_genes) + rng.normal(0, 0.3, marked.shape) + marked * rng.uniform(1, 2.5, n_genes)
    return np.exp(log_mean) / np.exp(log_mean).mean()


def mosaic(rng: np.random.Generator, n_cells: int, shares: Floats) -> tuple[Floats, Floats]:
    """Return cells in the unit square, and how much of each region each cell is."""
    xy, centres = rng.uniform(size=(n_cells, 2)), rng.uniform(size=(N_LOBES, 2))
    region_of_lobe = np.eye(N_REGIONS)[rng.choice(N_REGIONS, N_LOBES, p=shares)]
    return xy, softmax(-cdist(xy, centres) / BORDER, axis=1) @ region_of_lobe


def true_effects(rng: np.random.Generator, n_genes: int, de_fraction: float) -> Floats:
    """Return log2 fold changes: 0, or for a share of the genes 0.5 to 1.5 up or down."""
    is_de = rng.permutation(n_genes) < round(de_fraction * n_genes)
    return np.where(is_de, rng.uniform(0.5, 1.5, n_genes) * rng.choice([-1, 1], n_genes), 0)


def cell_depths(rng: np.random.Generator, n_cells: int) -> Floats:
    """Return a column of one section's depths."""
    return rng.lognormal(0, 0.2) * rng.lognormal(0, 0.4, (n_cells, 1))


def section_of(
    rng: np.random.Generator, mean: Floats, size: Floats, xy: Floats, mix: Floats, **labels: object
) -> Section:
    """Draw negative binomial counts. Coordinates become micrometres, with cells about 12 apart."""
    counts = sparse.csr_matrix(rng.negative_binomial(size, size / (size + mean)))
    region = np.char.add("region", mix.argmax(axis=1).astype(str))
    return Section(counts, xy * 12 * np.sqrt(len(xy)), labels | {"region": region})
