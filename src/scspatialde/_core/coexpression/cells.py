"""One subject's cells, and how their values are normalised."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..types import Bools, Floats, Ints

Normalize = Literal["total", "log", "none"]


class Cells(NamedTuple):
    """One subject's cells, in an order that does not depend on the user's."""

    #: As measured: cells by the chosen genes, without stored zeros.
    values: csr_array
    #: What normalising divides each cell by; all 1 unless it is by totals.
    depth: Floats
    #: With no columns if the method ignores space.
    xy: Floats
    section: Ints
    cluster: Ints

    def take(self, rows: Ints) -> Cells:
        """Return some of the cells."""
        return Cells(self.values[rows], self.depth[rows], self.xy[rows], self.section[rows], self.cluster[rows])


def normalise(values: csr_array, depth: Floats, how: Normalize) -> csr_array:
    """Return log(1 + value / depth), or the values themselves."""
    if how == "none":
        return values
    data = values.data / np.repeat(depth, np.diff(values.indptr))
    return csr_array((np.log1p(data, out=data), values.indices, values.indptr), shape=values.shape)


def constant_genes(values: csr_array) -> Bools:
    """Find the genes with one value in all cells."""
    n_stored = np.bincount(values.indices, minlength=values.shape[1])
    constant = n_stored == 0
    if len(full := np.flatnonzero(n_stored == values.shape[0])):
        constant[full] = np.ptp(values[:, full].toarray(), axis=0) == 0
    return constant
