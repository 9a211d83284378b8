"""What the plots share. pyplot is imported on first use, because that is slow and picks a backend."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: Okabe and Ito's colours, which stay distinct under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", "#000000")
GREY = "#B8B8B8"
#: For any text with a user's label in it, so that "$" is only a character.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
RASTERISE_ABOVE = 2000


def new_figure(width: float, height: float) -> Figure:
    """Return a pyplot figure of this size in inches."""
    from matplotlib import pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def wrap(label: str, width: int) -> str:
    """Break a long label into at most three lines. Its middle goes, since names often differ only at their ends."""
    lines = textwrap.wrap(label, width)
    return "\n".join(lines if len(lines) <= 3 else [*lines[:2], f"…{label[len(label) - width + 1 :].lstrip()}"])


def shorten(label: str, width: int) -> str:
    """Keep a long label on one line, without its middle."""
    return label if len(label) <= width else f"{label[: (width - 1) // 2]}…{label[-(width // 2) :]}"


def category_colors(names: Iterable[str], stored: Mapping[str, str]) -> dict[str, str]:
    """Give each name the colour that scanpy has stored for it, or else the palette's next."""
    return {name: stored.get(name, color) for name, color in zip(names, cycle(PALETTE))}


def condition_palette(conditions: Sequence[str], stored: Mapping[str, str]) -> dict[str, str]:
    """Colour conditions as categories, or along a scale if they are more numbers than the palette has colours."""
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    numbers = as_numbers(conditions)
    if numbers is not None and len(conditions) > len(PALETTE):
        shades = colormaps["viridis"](0.9 * (numbers - numbers.min()) / (np.ptp(numbers) or 1))
        stored = {**dict(zip(conditions, map(to_hex, shades), strict=True)), **stored}
    return category_colors(conditions, stored)


def as_numbers(labels: Sequence[str]) -> np.ndarray | None:
    """Return the labels as numbers, if they all are."""
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(np.float64)
    return numbers if np.isfinite(numbers).all() else None


def longest_word(labels: Iterable[str]) -> int:
    """Return the least width at which the labels wrap between words."""
    return max((len(word) for label in labels for word in label.split()), default=1)


def finish(ax: Axes, show: bool | None) -> Axes:
    """Tidy the frame, and show the figure if asked, or by default wherever the backend has somewhere to show it."""
    from matplotlib import pyplot as plt
    from matplotlib.backends import BackendFilter, backend_registry

    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(visible=False)
    if show is None:
        show = plt.get_backend().lower() not in backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)
    if show:
        plt.show()
    return ax
