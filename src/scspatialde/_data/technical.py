"""Find the technical differences between subjects that could pass for a link of their networks to the outcome."""

import numpy as np
import pandas as pd

from .._core.bsnmani.outcomes import Subjects
from .._core.bsnmani.scores import log_rank
from .._core.pvalues import normal_pvalues
from .options import logger

#: Columns of `pp.coexpression`. Fewer cells or counts alone change a network.
TECHNICAL = ("n_cells", "mean_total")
#: Networks can inherit no stronger a link than the column has, so one above the usual level gives no finding.
LINKED_P = 0.05


def linked_technical(obs: pd.DataFrame, subjects: Subjects) -> pd.DataFrame:
    """Return the centred logs of the technical columns that go with the outcome."""
    linked = {}
    for name, column in obs.filter(TECHNICAL).select_dtypes("number").astype(np.float64).items():
        if (column > 0).all() and column.nunique() > 1 and (pval := _link_pvalue(column.rank(), subjects)) < LINKED_P:
            logger.info("Adjusting for `obs[%r]`, which goes with the outcome (p = %.1g).", name, pval)
            linked[f"log2({name})"] = np.log2(column) - np.log2(column).mean()
    return pd.DataFrame(linked, index=obs.index, dtype=np.float64)


def _link_pvalue(ranks: pd.Series, subjects: Subjects) -> float:
    if subjects.duration is None:
        z = np.corrcoef(ranks, pd.Series(subjects.y).rank())[0, 1] * np.sqrt(len(ranks) - 1)
    else:
        z = log_rank(subjects.duration, subjects.y, (ranks > ranks.mean()).to_numpy())
    return float(normal_pvalues(z))
