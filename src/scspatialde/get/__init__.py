"""Stored results as tidy tables."""

from ._audit import audit
from ._cohort_results import coefficients, modules, performance, subnetworks
from ._de_results import de_results
from ._de_scores import de_scores
from ._distribution import distribution
from ._enrichment import enrichment
from ._field import field
from ._networks import networks
from ._rank_genes_groups import rank_genes_groups
from ._region_shares import region_shares
from ._subject_expression import subject_expression

__all__ = [
    "audit",
    "coefficients",
    "de_results",
    "de_scores",
    "distribution",
    "enrichment",
    "field",
    "modules",
    "networks",
    "performance",
    "rank_genes_groups",
    "region_shares",
    "subject_expression",
    "subnetworks",
]
