from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._cohort_lookup import choose_names, run_scores
from ._panels import COLUMN_WIDTH, LABEL, TICKS, finish_panels, line_count, one_panel, readable, small_legend
from ._style import GREY, PALETTE, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMES = {"bsnmani": "BSNMani", "auc": "AUC", "c_index": "C-index", "r2": "R²", "f1": "F1"}
CHANCE = {"auc": 0.5, "c_index": 0.5, "r2": 0.0}
STYLES = {
    "bsnmani": (PALETTE[1], "o"),
    "covariates": ("0.25", "s"),
    "mean_expression": (PALETTE[0], "^"),
    "lasso": (PALETTE[2], "D"),
    "elastic_net": (PALETTE[5], "v"),
}


def performance(
    cohort: AnnData,
    key: str | Sequence[str] | Mapping[str, str] = "cross_validate",
    *,
    metric: str | None = None,
    models: str | Sequence[str] | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot BSNMani's held-out score beside those of its baselines, with 95% intervals and a dashed line at chance.

    Parameters
    ----------
    cohort
        The object that :func:`~scspatialde.tl.cross_validate` ran on.
    key
        The tool's ``key_added``. Several runs are labelled by their number of subnetworks and their builder, as far as
        those differ; a dict from labels to keys gives other labels. The best of several scores is optimistic.
    metric
        A metric of :func:`~scspatialde.get.performance`. By default ``"auc"``, ``"c_index"`` or ``"r2"``.
    models
        The models to show. By default all.
    ax
        Axes to draw on.
    show
        Whether to show the figure. By default it is shown unless ``ax`` is given or the backend only writes files.

    Returns
    -------
    The axes.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cohort = ssd.datasets.network_cohort(n_subjects=40)
    >>> for q in (1, 3):
    ...     ssd.tl.cross_validate(cohort, outcome="score", n_subnetworks=q, baselines="covariates", key_added=f"q{q}")
    >>> ax = ssd.pl.performance(cohort, ["q1", "q3"], show=False)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['q = 1', 'q = 3']
    """
    table = run_scores(cohort, key)
    metric = choose_names(metric, table["metric"], "metrics")[0]
    models, runs = choose_names(models, table["model"], "models"), list(table["run"].unique())
    table = table[(table["metric"] == metric) & table["model"].isin(models)]
    if table["score"].isna().all():
        raise ValueError(f"The {metric} is undefined, as when no subject is called a case. Pass another `metric`.")

    names = [NAMES.get(model, readable(model)) for model in models]
    labels = names if len(runs) == 1 else [wrap(run, 22) for run in runs]
    row_height = 0.1 + max(0.12 * line_count(labels), 0.09 * len(models) * (len(runs) > 1))
    panel = one_panel(ax, COLUMN_WIDTH, 0.7 + 0.35 * (len(runs) > 1) + row_height * len(labels))
    handles = []
    for number, model in enumerate(models):
        scores, offset = table[table["model"] == model], 0.75 * ((number + 0.5) / len(models) - 0.5)
        rows = np.array([number if len(runs) == 1 else runs.index(run) + offset for run in scores["run"]])
        handles.append(_draw_scores(panel, scores, rows, *STYLES[model]))
    if metric in CHANCE:
        panel.axvline(CHANCE[metric], color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    if len(runs) > 1:
        small_legend(panel, handles, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, columnspacing=1)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    panel.set_yticks(range(len(labels)), labels, **TICKS)
    panel.set_xlabel(f"held-out {NAMES.get(metric, metric)} (95% interval)", **LABEL)
    return finish_panels([panel], ax, show)


def _draw_scores(ax: Axes, scores: pd.DataFrame, rows: np.ndarray, color: str, marker: str) -> object:
    ax.hlines(rows, scores["low"], scores["high"], color=color, linewidth=1.2)
    for row in rows[scores["score"].isna()]:
        ax.text(0.02, row, "undefined", color=color, transform=ax.get_yaxis_transform(), va="center", **TICKS)
    return ax.scatter(scores["score"], rows, s=18, color=color, marker=marker, zorder=3)
