"""Plots."""

from ._audit import audit
from ._coefficients import coefficients
from ._distribution import distribution
from ._enrichment import enrichment
from ._gene import gene
from ._heatmap import heatmap
from ._kaplan_meier import kaplan_meier
from ._loadings import loadings
from ._network import network, subnetwork
from ._pathway_network import pathway_network
from ._performance import performance
from ._tissue_network import tissue_network
from ._trace import trace
from ._trajectory import trajectory
from ._volcano import volcano

__all__ = [
    "audit",
    "coefficients",
    "distribution",
    "enrichment",
    "gene",
    "heatmap",
    "kaplan_meier",
    "loadings",
    "network",
    "pathway_network",
    "performance",
    "subnetwork",
    "tissue_network",
    "trace",
    "trajectory",
    "volcano",
]
