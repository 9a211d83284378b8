"""Tools."""

from ._bsnmani import bsnmani
from ._contrast import contrast
from ._cross_validate import cross_validate
from ._degman import degman
from ._predict import predict
from ._spatialdenet import spatialdenet

__all__ = ["bsnmani", "contrast", "cross_validate", "degman", "predict", "spatialdenet"]
