from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..get._enrichment_lookup import SIGNIFICANT, enriched_lists, top_terms
from ..get._lookup import accepts_lazy
from ._panels import LABEL, SMALL, TICKS, finish_panels, line_count, one_panel, small_legend
from ._style import wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: In square points.
LARGEST_DOT, SMALLEST_DOT = 110, 6


@accepts_lazy
def enrichment(
    adata: AnnData,
    key: str = "enrich",
    *,
    groups: int | str | Sequence[int | str] | None = None,
    split: str | Sequence[str] | None = None,
    contrast: str | None = None,
    n_terms: int = 12,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Plot the best terms of each list of hits, or of each module, as dots.

    A dot's area is the number of the list's genes in the set. It is open unless ``padj`` is below 0.05. Of terms
    that have the same genes of a list, only the best is shown.

    Parameters
    ----------
    adata
        The object that :func:`~scspatialde.tl.enrich` ran on.
    key
        The tool's ``key_added``.
    groups
        For a cohort, the modules or subnetworks. By default all modules, or all subnetworks if only they were tested.
    split
        For hits, the levels of ``split_by``. By default all.
    contrast
        For hits, the contrast or the condition that it compares, if there are several.
    n_terms
        Number of terms, which the lists take turns to choose.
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
    >>> ssd.tl.bsnmani(cohort, n_draws=100, n_resamples=0)
    >>> ssd.tl.modules(cohort)
    >>> ssd.tl.enrich(cohort, {"early": cohort.var_names[:6], "late": cohort.var_names[16:22]}, "modules")
    >>> [label.get_text() for label in ssd.pl.enrichment(cohort, show=False).get_yticklabels()]
    ['early', 'late']
    """
    table, title = enriched_lists(adata, key, groups, split, contrast, ("module", "subnetwork"))
    terms, lists = top_terms(table, n_terms), list(table["list"].unique())
    dots = table[table["term"].isin(terms) & (table["fold_enrichment"] > 1)]
    dots = dots.assign(x=dots["list"].map(lists.index), y=dots["term"].map(terms.index))

    rows, columns = [wrap(term, 38) for term in terms], [wrap(name, 28) for name in lists]
    width = 1.25 + 0.058 * _longest(rows) + max(len(lists) * (0.1 + 0.11 * line_count(columns)), 0.6)
    height = 0.5 + 0.058 * _longest(columns) + max(len(terms) * (0.06 + 0.1 * line_count(rows)), 2)
    panel = one_panel(ax, width, height)
    _draw_dots(panel, dots)
    panel.set(xlim=(-0.6, len(lists) - 0.4), ylim=(len(terms) - 0.4, -0.6))
    panel.set_xticks(range(len(lists)), columns, rotation=90, **TICKS)
    panel.set_yticks(range(len(terms)), rows, **TICKS)
    panel.set_title(wrap(title, 28), **LABEL)
    return finish_panels([panel], ax, show)


def _longest(labels: list[str]) -> int:
    return max(len(line) for label in labels for line in label.split("\n"))


def _draw_dots(ax: Axes, dots: pd.DataFrame) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.transforms import ScaledTranslation, blended_transform_factory

    most, clear = dots["n_overlap"].max(), dots["padj"] < SIGNIFICANT
    areas = np.maximum(LARGEST_DOT * dots["n_overlap"] / most, SMALLEST_DOT)
    ax.scatter(dots["x"][~clear], dots["y"][~clear], areas[~clear], facecolors="none", edgecolors="0.5", linewidths=0.6)
    if clear.any():
        evidence, least = -np.log10(dots["padj"][clear]), -np.log10(SIGNIFICANT)
        scale = {"cmap": "viridis_r", "vmin": least, "vmax": max(evidence.max(), least + 1)}
        filled = ax.scatter(dots["x"][clear], dots["y"][clear], areas[clear], evidence, ec="0.2", lw=0.4, **scale)
        # In inches across, from the right edge, and in heights of the axes upwards.
        inches = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0, ax.transAxes)  # type: ignore[arg-type]
        beside = blended_transform_factory(inches, ax.transAxes)
        bar = ax.figure.colorbar(filled, cax=ax.inset_axes((0.2, 0, 0.1, 0.35), transform=beside))
        bar.set_label("$-$log$_{10}$ padj", fontsize=SMALL)
        bar.ax.tick_params(labelsize=SMALL)

    counts = sorted({max(round(most * share), 1) for share in (0.2, 0.5, 1)})
    keys = [(LARGEST_DOT * count / most, "0.5", str(count)) for count in counts]
    keys += [(LARGEST_DOT / 3, "none", f"padj ≥ {SIGNIFICANT}")] * bool((~clear).any())
    handles = [Line2D([], [], marker="o", ms=area**0.5, mfc=fill, mec="0.5", mew=0.6, ls="") for area, fill, _ in keys]
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "labelspacing": 0.8, "alignment": "left"}
    small_legend(ax, handles, [label for *_, label in keys], title="genes", **place)
