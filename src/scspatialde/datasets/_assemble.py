"""What the simulators share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._core.types import Floats


class Section(NamedTuple):
    """A section, or cells without coordinates. ``labels`` become columns of ``obs``: one value, or one a cell."""

    counts: sparse.csr_matrix
    xy: Floats | None
    labels: Mapping[str, object]


def assemble(sections: Sequence[Section], log2fc: Floats) -> AnnData:
    """Stack the sections, and put the truth in ``var``."""
    obs = pd.concat([pd.DataFrame(section.labels, index=range(section.counts.shape[0])) for section in sections])
    obs = obs.astype("category").set_axis([f"cell{number}" for number in range(len(obs))])
    genes = [f"gene{number}" for number in range(len(log2fc))]
    coordinates = [section.xy for section in sections if section.xy is not None]
    return AnnData(
        sparse.vstack([section.counts for section in sections], format="csr", dtype=np.float32),
        obs=obs,
        var=pd.DataFrame({"is_de": log2fc != 0, "log2fc": log2fc}, index=genes),
        obsm={"spatial": np.vstack(coordinates)} if coordinates else None,
    )
