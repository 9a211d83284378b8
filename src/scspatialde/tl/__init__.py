"""Tools."""

from ._bsnmani import bsnmani
from ._cross_validate import cross_validate
from ._degman import degman
from ._enrich import enrich
from ._modules import modules
from ._predict import predict
from ._spatialdenet import spatialdenet

__all__ = ["bsnmani", "cross_validate", "degman", "enrich", "modules", "predict", "spatialdenet"]
