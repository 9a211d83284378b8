"""Panels that show the cells of a section."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ._style import PLAIN, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import SubFigure


def section_grid(figure: SubFigure, n_rows: int, n_columns: int) -> np.ndarray:
    """Return bare axes that keep the tissue's shape."""
    axes = figure.subplots(n_rows, n_columns, squeeze=False)
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], frame_on=False)
        ax.set_aspect("equal", adjustable="datalim")
    return axes


def draw_section(ax: Axes, cells: pd.DataFrame, colors: np.ndarray, inches: float) -> None:
    """Draw cells with ``x``, ``y`` and one ``section``, in a panel about so wide."""
    size = np.clip(2450 * inches**2 / len(cells), 0.3, 13 * inches**2)
    ax.scatter(cells["x"], cells["y"], c=colors, s=size, linewidths=0, rasterized=True, in_layout=False)
    ax.invert_yaxis()  # As in the tissue's image, and in squidpy.
    ax.set_title(wrap(cells["section"].iloc[0], int(14 * inches)), fontsize=7, pad=2, **PLAIN)


def color_scale(values: np.ndarray, *, signed: bool) -> ScalarMappable:
    """Return a scale from 0, or around it, that a few extreme values do not stretch."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    sizes = np.abs(values[np.isfinite(values)])
    top = (float(np.quantile(sizes, 0.99)) or float(sizes.max())) if sizes.any() else 1.0
    return ScalarMappable(Normalize(-top * signed, top), "RdBu_r" if signed else "viridis")
