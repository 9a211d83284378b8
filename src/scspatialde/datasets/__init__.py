"""Simulated studies with known truth. Nothing is downloaded."""

from ._spatialdenet_paper import spatialdenet_paper
from ._tissue_study import tissue_study

__all__ = ["spatialdenet_paper", "tissue_study"]
