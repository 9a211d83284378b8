"""Preprocessing."""

from ._add_clinical import add_clinical
from ._coexpression import coexpression
from ._cohort_from_networks import cohort_from_networks
from ._tissue_network import tissue_network

__all__ = ["add_clinical", "coexpression", "cohort_from_networks", "tissue_network"]
