"""What the plots of a cohort share: their panels, and small text that fits a column's width."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ._style import PLAIN, finish, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.legend import Legend

#: In inches.
COLUMN_WIDTH = 3.5
#: In points: the size of ticks and legends, and the height of a line of them.
SMALL, LINE = 7, 8.5
TICKS: dict[str, Any] = {"fontsize": SMALL, **PLAIN}
LABEL: dict[str, Any] = {"fontsize": 8, **PLAIN}


def panels(ax: Axes | None, n_panels: int, n_columns: int, size: tuple[float, float], argument: str) -> list[Axes]:
    """Return the user's axes, or a grid of new ones, each of ``size`` inches. ``argument`` chooses the panels."""
    if ax is not None:
        if n_panels > 1:
            raise ValueError(f"`ax` holds one panel, and there are {n_panels}. Choose one with {argument}.")
        return [_with_small_ticks(ax)]
    n_columns = min(n_columns, n_panels)
    n_rows = -(-n_panels // n_columns)
    figure = new_figure(n_columns * size[0], n_rows * size[1])
    return [_with_small_ticks(figure.add_subplot(n_rows, n_columns, number + 1)) for number in range(n_panels)]


def one_panel(ax: Axes | None, width: float, height: float) -> Axes:
    """Return the user's axes, or new ones."""
    return _with_small_ticks(new_figure(width, height).add_subplot() if ax is None else ax)


def _with_small_ticks(ax: Axes) -> Axes:
    ax.tick_params(labelsize=SMALL)
    return ax


def finish_panels(axes: list[Axes], given: Axes | None, show: bool | None) -> Axes:
    """Tidy all panels, and return the first. A figure of the user's is shown only on request."""
    for ax in axes:
        finish(ax, show=False)
    return finish(axes[0], show if given is None else bool(show))


def small_legend(ax: Axes, handles: list[Any], labels: list[str], **options: Any) -> Legend:
    """Add a legend without a frame."""
    return ax.legend(handles, labels, fontsize=SMALL, title_fontsize=SMALL, frameon=False, handletextpad=0.4, **options)


def readable(name: str) -> str:
    """Write one of the package's own names with spaces."""
    return name.replace("_", " ")


def line_count(labels: list[str]) -> int:
    """Return the most lines of any label."""
    return max(label.count("\n") + 1 for label in labels)


def spread(positions: np.ndarray, gap: float, low: float, high: float) -> np.ndarray:
    """Move sorted positions as little as leaves ``gap`` between them, from ``low`` to ``high``."""
    from scipy.optimize import isotonic_regression

    steps = gap * np.arange(len(positions))
    return np.clip(isotonic_regression(positions - steps).x, low, high - steps[-1]) + steps
