"""The title and the unit of a plot of one gene's samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..get._lookup import SplitResults
from ._style import PLAIN, shorten, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_HEADLINES, LINE_LENGTH = 4, 48


def label_gene(ax: Axes, results: SplitResults, gene: str) -> None:
    """Name the gene with its best tests, and the unit of its expression."""
    ax.set_ylabel("log$_2$ intensity" if results.has_intensities else "log$_2$ counts per cell")
    headline = _headline(results, gene)
    ax.set_title(headline, fontsize=9 if headline.count("\n") < 3 else 8, **PLAIN)


def headline_inches(results: SplitResults, gene: str) -> float:
    """Return the height that the title needs beyond two lines."""
    return 0.14 * max(_headline(results, gene).count("\n") - 1, 0)


def _headline(results: SplitResults, gene: str) -> str:
    compared = results.comparisons["compared"].to_numpy(dtype=object)
    rows = results.table[results.table["gene"] == gene]
    # A condition alone would not tell the reference or the place that `tl.contrast` was given.
    brief = all(compared) and len(set(compared)) == len(compared) and "fit_key" not in results.params
    rows = rows.assign(name=compared if brief else rows["contrast"])
    shown = rows if len(rows) <= MAX_HEADLINES else rows.sort_values("pval", kind="stable")[: MAX_HEADLINES - 1]
    lines = [wrap(results.title(gene), 32)]
    for row in shown.itertuples():
        effect = "" if np.isnan(row.log2fc) else f"log2FC {row.log2fc:{'.2g' if abs(row.log2fc) < 0.1 else '.2f'}}, "
        result = row.status if np.isnan(row.pval) else f"{effect}padj {row.padj:.2g}"
        name = shorten(row.name, LINE_LENGTH - 1)
        between = ": " if len(name) + len(result) <= LINE_LENGTH else ":\n"
        lines.append(result if brief and len(rows) == 1 else name + between + result)
    return "\n".join(lines + [f"and {len(rows) - len(shown)} more contrasts"] * (len(shown) < len(rows)))
