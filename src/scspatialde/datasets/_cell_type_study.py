import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial import KDTree

from ._assemble import assemble
from ._tissue import N_REGIONS, cell_depths, mosaic, region_profiles, section_of, true_effects

N_LEAKING_NEIGHBORS = 4


def cell_type_study(
    *,
    n_subjects: int = 4,
    n_types: int = 4,
    n_cells: int = 3000,
    n_genes: int = 500,
    de_fraction: float = 0.05,
    expansion: float = 1.0,
    leak: float = 0.0,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate control and treated sections of several cell types, each with its own markers and its own response.

    The tissue is that of :func:`tissue_study`. Its regions differ in their shares of the types, and later types are
    rarer. Half of the genes mark one type, in which they are 7 to 150 times as high.

    Parameters
    ----------
    n_subjects
        Subjects in each condition.
    n_types
        Number of cell types.
    n_cells
        Cells in each section.
    n_genes
        Number of genes.
    de_fraction
        Share of genes that the treatment changes in each type.
    expansion
        Factor on the odds of the last type in treated tissue, as when immune cells enter it.
    leak
        Share of each cell's counts that come from its four nearest cells, as after imperfect segmentation.
    rng
        Seed.

    Returns
    -------
    Counts, with ``obs["condition"]``, ``obs["subject"]``, ``obs["section"]``, ``obs["cell_type"]`` and
    ``obsm["spatial"]``. ``varm["true_log2fc"]`` has a column for each type, and ``var["marker_of"]`` the type that a
    gene marks. ``var["is_de"]`` and ``var["log2fc"]`` are those of the first type.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.cell_type_study(n_subjects=2, n_types=3, n_cells=200, n_genes=50)
    >>> adata.varm["true_log2fc"].columns.tolist()
    ['type1', 'type2', 'type3']
    """
    rng, names = np.random.default_rng(rng), np.array([f"type{number + 1}" for number in range(n_types)])
    profiles, size = region_profiles(rng, n_genes), rng.lognormal(1, 0.7, n_genes)
    gene_sd, marks = 0.15 * rng.lognormal(0, 0.4, n_genes), rng.integers(2 * n_types, size=n_genes)
    by_type = np.exp(rng.normal(0, 0.3, (n_types, n_genes)) + (marks == np.c_[:n_types]) * rng.uniform(2, 5, n_genes))
    by_type /= by_type.max(axis=0) / 3
    log2fc = np.array([true_effects(rng, n_genes, de_fraction) for _ in names])
    odds = rng.lognormal(0, 0.5, (N_REGIONS, n_types)) * np.geomspace(1, 0.2, n_types)

    sections = []
    for treated, condition in enumerate(["control", "treated"]):
        for subject in (f"{condition}{number + 1}" for number in range(n_subjects)):
            xy, mix = mosaic(rng, n_cells, np.full(N_REGIONS, 1 / N_REGIONS))
            log_odds = np.log(mix @ odds) + treated * np.log(expansion) * (names == names[-1])
            kind = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=1)
            change = 2 ** (treated * log2fc + rng.normal(0, gene_sd, log2fc.shape))
            own = (by_type * change)[kind] * (mix @ profiles)
            nearest = KDTree(xy).query(xy, k=range(2, N_LEAKING_NEIGHBORS + 2))[1]
            around = sum(own[each] for each in nearest.T) / N_LEAKING_NEIGHBORS
            mean = cell_depths(rng, n_cells) * ((1 - leak) * own + leak * around)
            labels = {"condition": condition, "subject": subject, "section": subject, "cell_type": names[kind]}
            sections.append(section_of(rng, mean, size, xy, mix, **labels))
    adata = assemble(sections, log2fc[0])
    adata.var["marker_of"] = pd.Categorical.from_codes(np.where(marks < n_types, marks, -1), names)
    adata.varm["true_log2fc"] = pd.DataFrame(log2fc.T, adata.var_names, names)
    return adata
