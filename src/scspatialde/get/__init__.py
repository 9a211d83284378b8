"""Stored results as tidy tables."""

from ._audit import audit
from ._cohort_results import coefficients, performance, subnetworks
from ._de_results import de_results
from ._distribution import distribution
from ._field import field
from ._networks import networks
from ._region_shares import region_shares
from ._subject_expression import subject_expression

__all__ = [
    "audit",
    "coefficients",
    "de_results",
    "distribution",
    "field",
    "networks",
    "performance",
    "region_shares",
    "subject_expression",
    "subnetworks",
]
