"""Tools."""

from ._degman import degman
from ._spatialdenet import spatialdenet

__all__ = ["degman", "spatialdenet"]
