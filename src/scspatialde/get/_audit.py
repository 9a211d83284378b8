from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.audit import TABLES, read_audit
from .._data.lazy import accepts_lazy
from .._data.options import suggest
from .._data.results import read_varm

LABELS = ["split", "contrast"]
STABILITY = ["log2fc", "pval", "stability", "worst_pval", "worst_without", "log2fc_min", "log2fc_max"]


@accepts_lazy
def audit(
    adata: AnnData, table: Literal["false_positives", "power", "stability"] = "false_positives", *, key: str = "audit"
) -> pd.DataFrame:
    """Return a table of :func:`~scspatialde.tl.audit`.

    Parameters
    ----------
    adata
        The object that was audited, or a subset of it.
    table
        ``"false_positives"`` has a row for each relabelling: the ``false_positive_rate`` at p < 0.05, and the
        ``n_false_calls`` at the audit's FDR. ``"power"`` has a row for each planted ``log2fc``: the ``power``, and the
        share of all calls that were false, ``fdr``. ``"stability"`` has a row for each hit: the share of left-out
        subjects that it survives, its ``worst_pval`` and the subject that this is ``worst_without``.
    key
        The audit's ``key_added``.

    Returns
    -------
    The table, with the ``split`` and ``contrast`` of each row.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> adata = ssd.datasets.tissue_study(n_cells=300, n_genes=100)
    >>> ssd.tl.spatialdenet(adata, "condition", reference="control", subject_key="subject", library_key="section")
    >>> ssd.tl.audit(adata, n_relabellings=3, log2fc=[0.1, 2])
    >>> ssd.get.audit(adata, "power")["power"].round().tolist()
    [0.0, 1.0]
    """
    if table not in TABLES:
        raise ValueError(f"Unknown `table` {table!r}. {suggest(table, TABLES)}")
    stored = read_audit(adata, key)
    if table == "false_positives":
        return stored[table].reset_index(drop=True)
    if table == "stability":
        hits = stored.get(table, pd.DataFrame(columns=[*LABELS, "position", *STABILITY]))
        genes = pd.DataFrame({"gene": adata.var_names, "position": np.asarray(read_varm(adata, key))[:, 0]})
        return hits.merge(genes, on="position")[["gene", *LABELS, *STABILITY]]

    if table not in stored:
        return pd.DataFrame(columns=[*LABELS, "log2fc", "n_genes", "n_called", "power", "fdr"])  # All tests are joint.
    runs = stored[table].assign(n_false=lambda rows: rows["n_called"] * (rows["log2fc"] == 0))
    calls = runs.groupby([*LABELS, "relabelling"], observed=True)[["n_false", "n_called"]].sum()
    fdr = (calls["n_false"] / calls["n_called"].clip(lower=1)).groupby(LABELS, observed=True).mean().rename("fdr")
    planted = runs[runs["log2fc"] > 0].groupby([*LABELS, "log2fc"], observed=True, sort=False)
    sums = planted[["n_genes", "n_called"]].sum().reset_index()
    return sums.assign(power=sums["n_called"] / sums["n_genes"]).join(fdr, on=LABELS)
