import numpy as np
from anndata import AnnData
from scipy.special import softmax

from ._assemble import assemble
from ._tissue import N_REGIONS, cell_depths, mosaic, region_profiles, section_of, true_effects


def tissue_study(
    *,
    n_subjects: int = 4,
    n_sections: int = 1,
    n_cells: int = 2000,
    n_genes: int = 500,
    de_fraction: float = 0.1,
    region_imbalance: float = 0.0,
    subject_sd: float = 0.15,
    mean_count: float = 1.0,
    depth_ratio: float = 1.0,
    paired: bool = False,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate control and treated sections of a tissue with five kinds of region.

    Each section is a random mosaic of lobes, so sections share no layout, and hold the regions in different shares.
    Counts are negative binomial. True effects are 0.5 to 1.5 in log2, up or down, and the same in every region.

    Parameters
    ----------
    n_subjects
        Subjects in each condition.
    n_sections
        Sections of each subject in a condition.
    n_cells
        Cells in each section.
    n_genes
        Number of genes.
    de_fraction
        Share of genes that the treatment changes.
    region_imbalance
        How much the conditions differ in the regions that they sample. At 1, the most affected regions are about
        three times as common in one as in the other.
    subject_sd
        Typical standard deviation between subjects, in log2.
    mean_count
        Mean count of a gene in a cell.
    depth_ratio
        Depth of the treated sections over that of the controls.
    paired
        Take both conditions from the same subjects. A subject's two samples then differ by ``subject_sd``, and
        subjects by three times as much.
    rng
        Seed.

    Returns
    -------
    Counts, with ``obs["condition"]``, ``obs["subject"]``, ``obs["section"]`` and ``obsm["spatial"]``, and the truth in
    ``obs["region"]``, ``var["is_de"]`` and ``var["log2fc"]``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_subjects=3, n_sections=2, n_cells=100, n_genes=50)
    >>> adata.obs[["condition", "subject", "section"]].nunique().to_dict()
    {'condition': 2, 'subject': 6, 'section': 12}
    """
    rng = np.random.default_rng(rng)
    profiles = region_profiles(rng, n_genes) * mean_count
    size = rng.lognormal(1, 0.7, n_genes)
    gene_sd = subject_sd * rng.lognormal(0, 0.4, n_genes)
    log2fc = true_effects(rng, n_genes, de_fraction)
    shared = paired * rng.normal(0, 3 * gene_sd, (n_subjects, n_genes))

    sections = []
    for treated, condition in enumerate(["control", "treated"]):
        shares = softmax(region_imbalance * (treated - 0.5) * np.linspace(-1.1, 1.1, N_REGIONS))
        for number in range(n_subjects):
            subject = f"subject{number + 1}" if paired else f"{condition}{number + 1}"
            change = 2 ** (treated * log2fc + shared[number] + rng.normal(0, gene_sd))
            for cut in range(n_sections):
                xy, mix = mosaic(rng, n_cells, shares)
                mean = depth_ratio**treated * cell_depths(rng, n_cells) * (mix @ profiles) * change
                labels = {"condition": condition, "subject": subject, "section": f"{condition}{number + 1}.{cut + 1}"}
                sections.append(section_of(rng, mean, size, xy, mix, **labels))
    return assemble(sections, log2fc)
