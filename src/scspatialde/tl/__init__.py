"""Tools."""

from ._spatialdenet import spatialdenet

__all__ = ["spatialdenet"]
