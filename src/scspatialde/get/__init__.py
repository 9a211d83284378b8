"""Stored results as tidy tables."""

from ._cohort_results import coefficients, performance, subnetworks
from ._de_results import de_results
from ._distribution import distribution
from ._field import field
from ._networks import networks
from ._subject_expression import subject_expression

__all__ = [
    "coefficients",
    "de_results",
    "distribution",
    "field",
    "networks",
    "performance",
    "subject_expression",
    "subnetworks",
]
