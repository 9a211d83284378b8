"""Preprocessing."""

from ._cohort_from_networks import cohort_from_networks
from ._tissue_network import tissue_network

__all__ = ["cohort_from_networks", "tissue_network"]
