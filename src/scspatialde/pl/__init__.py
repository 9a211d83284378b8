"""Plots."""

from ._gene import gene
from ._volcano import volcano

__all__ = ["gene", "volcano"]
