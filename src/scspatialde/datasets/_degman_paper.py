import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import expit, polygamma

from ._assemble import Section, assemble

#: Unchanged with one mode and with two; then the four classes of change.
CLASSES = ("EE", "EP", "DU", "DP", "DM", "DB")


def degman_paper(
    *,
    n_cells: int = 75,
    n_genes: int = 2000,
    de_fraction: float = 0.1,
    dropout: float = 0.5,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate the DEGman paper's benchmark: read counts of independent cells, in the classes of scDD.

    ===== ==================== ===========================================
    Class Control              Treated
    ===== ==================== ===========================================
    EE    one mode             the same
    EP    two equal modes      the same
    DU    one mode             one mode, 3 to 10 times higher or lower
    DP    a third in one mode  two thirds in that mode
    DM    one mode             half of the cells in a second, higher mode
    DB    one mode             half of the cells above it, and half below
    ===== ==================== ===========================================

    Modes are negative binomial, 4 to 6 standard deviations of the log count apart. The paper takes its genes' moments
    from real data and states no effect sizes; both are synthetic here.

    Parameters
    ----------
    n_cells
        Cells in each condition.
    n_genes
        Number of genes. The paper has 20,000.
    de_fraction
        Share of the genes that change, equally many in each class.
    dropout
        In half of the genes, the probability that a count below the gene's mean is set to 0.
    rng
        Seed.

    Returns
    -------
    Counts, with ``obs["condition"]``, and the truth in ``var["is_de"]``, ``var["class"]`` and ``var["log2fc"]``, which
    is the change in the mean before dropout.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> ssd.datasets.degman_paper().var["class"].value_counts(sort=False).to_dict()
    {'EE': 900, 'EP': 900, 'DU': 50, 'DP': 50, 'DM': 50, 'DB': 50}
    """
    rng = np.random.default_rng(rng)
    rank = rng.permutation(n_genes)
    code = np.where(rank < round(de_fraction * n_genes), 2 + rank % 4, rank % 2)
    _, ep, du, dp, dm, db = np.eye(len(CLASSES), dtype=bool)[code].T

    log_mean, size = np.maximum(rng.normal(3.7, 1.4, n_genes), 1.5), rng.lognormal(0.8, 0.4, n_genes)
    silent = expit(rng.normal(-0.8 * log_mean, 0.8))
    gap = rng.uniform(4, 6, n_genes) * np.sqrt(polygamma(1, size))
    # No mode may fall far below one count, where it could not be seen.
    log_mean = np.where(db, np.maximum(log_mean, gap / 2 + 0.5), log_mean)
    fold = du * rng.uniform(np.log(3), np.log(10), n_genes) * np.where(log_mean > 3, rng.choice([-1, 1], n_genes), 1)
    third = rng.choice([1 / 3, 2 / 3], n_genes)
    lower_modes = log_mean, log_mean + fold - db * gap / 2
    upper_shares = ep / 2 + dp * third, (ep | dm | db) / 2 + dp * (1 - third)

    counts, means, shape = [], [], (n_cells, n_genes)
    for lower, share in zip(lower_modes, upper_shares, strict=True):
        mean = np.exp(lower + gap * (rng.random(shape) < share))
        counts.append(rng.negative_binomial(size, size / (size + mean)) * (rng.random(shape) > silent))
        means.append(np.exp(lower) * (1 + share * np.expm1(gap)))
    threshold = np.mean(counts, axis=(0, 1)) * (rng.random(n_genes) < 0.5)
    sections = [
        Section(sparse.csr_matrix(x * ((x >= threshold) | (rng.random(shape) >= dropout))), None, {"condition": name})
        for name, x in zip(("control", "treated"), counts, strict=True)
    ]
    adata = assemble(sections, np.log2(means[1] / means[0]))
    adata.var["class"] = pd.Categorical.from_codes(code, CLASSES)
    return adata
