"""Plots."""

from ._distribution import distribution
from ._gene import gene
from ._volcano import volcano

__all__ = ["distribution", "gene", "volcano"]
