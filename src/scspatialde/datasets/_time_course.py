from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from ._assemble import assemble
from ._tissue import N_REGIONS, cell_depths, mosaic, region_profiles, section_of, true_effects


def time_course(
    *,
    n_subjects: int = 4,
    days: Sequence[float] = (0, 3, 7),
    n_cells: int = 1000,
    n_genes: int = 500,
    de_fraction: float = 0.1,
    subject_sd: float = 0.15,
    drift: float = 0.0,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate control and treated subjects that each give a section on several days.

    The tissue is that of :func:`tissue_study`. The treatment's effect grows in proportion to time, from none on the
    first day. As many other genes change with time in both conditions alike.

    Parameters
    ----------
    n_subjects
        Subjects in each condition.
    days
        The times of the visits; at least two.
    n_cells
        Cells in each section.
    n_genes
        Number of genes.
    de_fraction
        Share of genes that the treatment changes.
    subject_sd
        Typical standard deviation between a subject's visits, in log2. Subjects differ by twice as much.
    drift
        How far subjects drift apart from the first day to the last, in units of ``subject_sd``.
    rng
        Seed.

    Returns
    -------
    Counts, with ``obs["condition"]``, ``obs["subject"]``, ``obs["day"]``, ``obs["section"]`` and ``obsm["spatial"]``.
    The truth on the last day is in ``var["is_de"]``, ``var["log2fc"]`` and, for time alone, ``var["time_log2fc"]``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.time_course(n_subjects=3, n_cells=100, n_genes=50)
    >>> adata.obs[["subject", "day", "section"]].nunique().to_dict()
    {'subject': 6, 'day': 3, 'section': 18}
    """
    if len(set(days)) < 2:
        raise ValueError("`days` must hold at least two different times.")
    rng = np.random.default_rng(rng)
    profiles, size = region_profiles(rng, n_genes), rng.lognormal(1, 0.7, n_genes)
    gene_sd = subject_sd * rng.lognormal(0, 0.4, n_genes)
    log2fc, time_log2fc = (true_effects(rng, n_genes, de_fraction) for _ in range(2))

    sections = []
    for treated, condition in enumerate(["control", "treated"]):
        for subject in (f"{condition}{number + 1}" for number in range(n_subjects)):
            level, slope = rng.normal(0, 2 * gene_sd), time_log2fc + treated * log2fc + rng.normal(0, drift * gene_sd)
            for day in days:
                change = 2 ** (level + slope * (day - min(days)) / np.ptp(days) + rng.normal(0, gene_sd))
                xy, mix = mosaic(rng, n_cells, np.full(N_REGIONS, 1 / N_REGIONS))
                mean = cell_depths(rng, n_cells) * (mix @ profiles) * change
                labels = {"condition": condition, "subject": subject, "day": day, "section": f"{subject} day {day:g}"}
                sections.append(section_of(rng, mean, size, xy, mix, **labels))
    adata = assemble(sections, log2fc)
    adata.obs["day"], adata.var["time_log2fc"] = np.asarray(adata.obs["day"]), time_log2fc
    return adata
