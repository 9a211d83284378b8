import numpy as np
from anndata import AnnData
from scipy import sparse

from ._assemble import Section, assemble


def spatialdenet_paper(
    *, n_cells: int = 100, n_genes: int = 1000, rng: int | np.random.Generator | None = 0
) -> AnnData:
    """Simulate equation 11 of the SpatialDENet paper: one control and one treated section.

    A gene is active in 60% of cells, with negative binomial counts of size 1 there. Its log mean is 1, plus a bump at
    the centre of the section, plus an effect between 2 and 4 in a tenth of the genes. The paper gives neither its
    number of cells nor its times; the control section has t = 1 here, and the treated one t = 2.

    Parameters
    ----------
    n_cells
        Cells in each section.
    n_genes
        Number of genes.
    rng
        Seed.

    Returns
    -------
    Counts, with ``obs["condition"]``, ``obs["subject"]``, ``obs["section"]`` and ``obsm["spatial"]``, and the truth in
    ``var["is_de"]`` and ``var["log2fc"]``.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.spatialdenet_paper()
    >>> adata.shape, int(adata.var["is_de"].sum())
    ((200, 1000), 100)
    """
    rng = np.random.default_rng(rng)
    effect = (rng.permutation(n_genes) < n_genes // 10) * rng.uniform(2, 4, n_genes)
    sections = []
    for condition, time, shift in [("control", 1, 0 * effect), ("treated", 2, effect)]:
        xy = rng.uniform(size=(n_cells, 2))
        bump = np.exp(-2 * time * np.square(xy - 0.5).sum(axis=1, keepdims=True))
        counts = rng.negative_binomial(1, 1 / (1 + np.exp(1 + shift + bump)))
        counts *= rng.binomial(1, 0.6, counts.shape)
        labels = {"condition": condition, "subject": f"{condition}1", "section": f"{condition}1.1"}
        sections.append(Section(sparse.csr_matrix(counts), xy, labels))
    return assemble(sections, effect / np.log(2))
