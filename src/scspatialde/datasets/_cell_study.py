from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.compute import blocks
from .._core.degman.change import CHANGES
from .._data.options import suggest
from ._assemble import Section, assemble


def cell_study(
    *,
    n_subjects: int = 4,
    n_cells: int = 200,
    n_genes: int = 1000,
    de_fraction: float = 0.1,
    changes: str | Sequence[str] = CHANGES,
    median_count: float = 1.0,
    subject_sd: float = 0.25,
    depth_ratio: float = 1.0,
    paired: bool = False,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate single-cell UMI counts of control and treated subjects, with four kinds of change.

    ========= =====================================================================
    Change    In treated cells
    ========= =====================================================================
    level     The mean is 1.5 to 3 times higher or lower.
    detection The gene is silent in 20 to 50% of them.
    spread    The dispersion is 3 to 6 times larger. The mean stays.
    modality  A third have 30 times the expression of the others. The mean stays.
    ========= =====================================================================

    Parameters
    ----------
    n_subjects
        Subjects in each condition.
    n_cells
        Cells of each subject in each condition.
    n_genes
        Number of genes.
    de_fraction
        Share of the genes that change.
    changes
        The kinds of change, which get equally many genes.
    median_count
        Mean count per cell of the median gene.
    subject_sd
        Standard deviation between subjects of a gene's log mean, and of its log dispersion.
    depth_ratio
        Sequencing depth of the treated cells over that of the controls.
    paired
        Take both conditions from the same subjects, whose two samples then share 80% of that variance.
    rng
        Seed.

    Returns
    -------
    Counts, with ``obs["condition"]`` and ``obs["subject"]``, and the truth in ``var["is_de"]``, ``var["change"]`` and
    ``var["log2fc"]``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.cell_study(n_genes=200, changes=["level", "spread"])
    >>> adata.shape, adata.var["change"].value_counts(sort=False).to_dict()
    ((1600, 200), {'level': 10, 'detection': 0, 'spread': 10, 'modality': 0})
    """
    names = [changes] if isinstance(changes, str) else list(changes)
    if not names or not set(names) <= set(CHANGES):
        raise ValueError(f"Unknown `changes` {changes!r}. {suggest(changes, CHANGES)}")
    rng = np.random.default_rng(rng)
    rank = rng.permutation(n_genes)
    kinds = np.array([CHANGES.index(name) for name in names])
    code = np.where(rank < round(de_fraction * n_genes), kinds[rank % len(kinds)], -1)
    level, detection, spread, modality = (code == kind for kind in range(len(CHANGES)))

    baseline = np.array([rng.normal(np.log(median_count), 1.4, n_genes), rng.normal(-1.0, 0.5, n_genes)])
    shift = level * rng.choice([-1, 1], n_genes) * rng.uniform(np.log(1.5), np.log(3), n_genes)
    effect = np.array([shift + np.log(depth_ratio), spread * rng.uniform(np.log(3), np.log(6), n_genes)])
    silent = detection * rng.uniform(0.2, 0.5, n_genes)
    shared = rng.normal(0, subject_sd * np.sqrt(0.8 * paired), (n_subjects, 2, n_genes))

    sections = []
    for treated, condition in enumerate(["control", "treated"]):
        for subject in range(n_subjects):
            own = rng.normal(0, subject_sd * np.sqrt(1 - 0.8 * paired), (2, n_genes))
            mean, dispersion = np.exp(baseline + treated * effect + shared[subject] + own)
            depth = rng.lognormal(rng.normal(0, subject_sd), 0.3, (n_cells, 1))
            labels = {"condition": condition, "subject": f"{'subject' if paired else condition}{subject + 1}"}
            for cells in blocks(n_cells, max(2**22 // n_genes, 1)):
                rate = rng.gamma(1 / dispersion, depth[cells] * mean * dispersion)
                if treated:
                    rate[:, detection] *= rng.random((len(rate), detection.sum())) >= silent[detection]
                    rate[:, modality] *= rng.choice([3 / 32, 3 / 32, 90 / 32], (len(rate), modality.sum()))
                sections.append(Section(sparse.csr_matrix(rng.poisson(rate), dtype=np.float32), None, labels))
    adata = assemble(sections, (shift + np.log1p(-silent)) / np.log(2))
    adata.var["is_de"], adata.var["change"] = code >= 0, pd.Categorical.from_codes(code, CHANGES)
    return adata
