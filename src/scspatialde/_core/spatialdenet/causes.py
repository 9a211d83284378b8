"""Say why a gene is a hit: it changes within regions, the mix of regions changes, or both."""

import numpy as np

from ..pvalues import adjust
from ..types import Floats, Ints

CAUSES = ("within", "mix", "both")
LEVEL = 0.05
#: The mix is a cause if it moves a gene by this share of the gene's change within regions.
MIN_MIX_SHARE = 0.25


def name_causes(
    pval: Floats, padj: Floats, unadjusted_padj: Floats, mix_pval: Floats, within: Floats, mix: Floats
) -> Ints:
    """Return positions in ``CAUSES``, and -1 for genes that are no hit. The last two are sizes of effects."""
    hit = ((padj < LEVEL) | (unadjusted_padj < LEVEL)) & ~np.isnan(mix_pval)
    # Only the hits are asked about, so only they count as tests.
    changes = (padj < LEVEL) | (adjust(np.where(hit, pval, np.nan)) < LEVEL)
    shifts = (mix_pval < LEVEL) & (mix > MIN_MIX_SHARE * within)
    cause = np.select([changes & shifts, changes, shifts | (mix > within)], [2, 0, 1], 0)
    return np.where(hit, cause, -1)
