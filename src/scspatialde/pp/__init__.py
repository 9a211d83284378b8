"""Preprocessing."""

from ._tissue_network import tissue_network

__all__ = ["tissue_network"]
