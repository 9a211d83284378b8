"""Tools."""

from ._audit import audit
from ._bsnmani import bsnmani
from ._contrast import contrast
from ._cross_validate import cross_validate
from ._degman import degman
from ._enrich import enrich
from ._modules import modules
from ._predict import predict
from ._spatialdenet import spatialdenet

__all__ = ["audit", "bsnmani", "contrast", "cross_validate", "degman", "enrich", "modules", "predict", "spatialdenet"]
