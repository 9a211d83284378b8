"""Stored results as tidy tables."""

from ._de_results import de_results
from ._distribution import distribution
from ._field import field
from ._networks import networks
from ._subject_expression import subject_expression

__all__ = ["de_results", "distribution", "field", "networks", "subject_expression"]
