"""Sort the cells into subjects, and settle the options that depend on the data."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.coexpression.builders import Settings
from .._core.coexpression.cells import Cells, Normalize
from .._core.coexpression.neighborhoods import SPACING_NEIGHBOR, neighbor_distances
from .._core.compute import in_threads
from .._core.counts import Survey, members
from .._core.tiles import Matrix, take
from .._core.types import Bools, Floats, Ints
from .._data.counts import Reading, check_counts, read_size_factors, read_values
from .._data.labels import Labels, read_labels
from .._data.space import distinct_positions, read_coordinates

#: In a smaller panel a cell's total is mostly biology, and dividing by it spreads one module's signal to all genes.
MIN_GENES_FOR_TOTAL = 100
#: In median distances to the sixth neighbour. Smoothie's is 20 to 30 µm for cells 10 to 15 µm apart, as its authors
#: advise. SpaceX's is wider, so that the field does not take up what belongs to single cells.
BANDWIDTH = {"smoothie": 1.5, "spacex": 3.0}


class Source(NamedTuple):
    """All cells. ``matrix`` may share memory with the user's."""

    matrix: Matrix
    totals: Floats
    depth: Floats
    xy: Floats
    subject: Labels
    library: Labels
    cluster: Labels
    #: For ordering cells that nothing else tells apart.
    names: pd.Index
    #: Each subject's usable cells.
    rows: list[Ints]
    cells_left_out: dict[str, int]

    def cells(self, subject: int, genes: Ints) -> Cells:
        """Copy one subject's cells."""
        rows = self.rows[subject]
        name_hash = pd.util.hash_array(self.names[rows].to_numpy(dtype=object), categorize=False)
        rows = rows[np.lexsort((name_hash, self.depth[rows], *self.xy[rows].T, self.library.codes[rows]))]
        values = take(self.matrix, rows, genes)
        return Cells(values, self.depth[rows], self.xy[rows], self.library.codes[rows], self.cluster.codes[rows])


def read_source(
    adata: AnnData,
    settings: Settings,
    chosen: Bools,
    n_jobs: int,
    *,
    subject_key: str,
    library_key: str,
    layer: str | None,
    size_factor_key: str | None,
    spatial_key: str,
) -> tuple[Source, Settings]:
    """Return the checked cells, and the settings with the normalisation filled in."""
    # Not masked, so that a subject with none of the chosen cells is reported as left out.
    subject = read_labels(adata, subject_key, "subject_key")
    library = read_labels(adata, library_key, "library_key", chosen)
    cluster = Labels(np.zeros(adata.n_obs, dtype=np.int64), [""])
    if settings.cluster_key is not None:
        cluster = read_labels(adata, settings.cluster_key, "cluster_key", chosen)
    labelled = (subject.codes >= 0) & (library.codes >= 0) & (cluster.codes >= 0)
    xy = read_coordinates(adata, spatial_key, labelled) if settings.uses_space else np.empty((adata.n_obs, 0))
    if settings.grid and xy.shape[1] != 2:
        raise ValueError("`grid=True` needs two coordinates a cell, and there are three. Smooth per cell instead.")

    matrix, found = read_values(adata, Reading(layer, np.where(chosen, subject.codes, -1), n_jobs))
    if settings.method == "spacex":
        _check_counts(adata, layer, found)
    by_depth = size_factor_key is not None or settings.target_sum is not None
    logged = layer is None and "log1p" in adata.uns
    normalize = settings.normalize or ("total" if by_depth else _choose_normalize(found, adata.n_vars, logged))
    if found.smallest < 0 and normalize != "none":
        raise ValueError(
            f"The values include negative ones, so they look scaled, and `normalize={normalize!r}` takes logs. "
            "Pass `normalize='none'`, or the `layer` with the raw values."
        )
    if size_factor_key is not None and normalize != "total":
        raise ValueError(f"`size_factor_key` does not apply to `normalize={normalize!r}`. Leave one of them out.")

    depth, usable, target_sum = np.ones(adata.n_obs), labelled, None
    if normalize == "total":
        depth = found.totals if size_factor_key is None else read_size_factors(adata, size_factor_key, labelled)
        usable = labelled & (depth > 0)
        target_sum = settings.target_sum or (float(np.median(depth[usable])) if usable.any() else 1.0)
        depth = depth / target_sum

    used = np.flatnonzero(usable)
    sizes = np.bincount(subject.codes[used], minlength=len(subject.names))
    rows = np.split(used[np.argsort(subject.codes[used], kind="stable")], np.cumsum(sizes)[:-1])
    left_out = {"masked": ~chosen, "missing_label": chosen & ~labelled, "no_counts": labelled & ~usable}
    counted = {reason: int(cells.sum()) for reason, cells in left_out.items()}
    source = Source(matrix, found.totals, depth, xy, subject, library, cluster, adata.obs_names, rows, counted)
    return source, settings._replace(normalize=normalize, target_sum=target_sum)


def _choose_normalize(found: Survey, n_genes: int, logged: bool) -> Normalize:
    if not found.are_counts:
        # Intensities are already means over a cell's area, and their total depends on which markers the panel has.
        return "none" if logged or found.smallest < 0 else "log"
    if found.largest == 1:
        return "none"  # Phenotypes, whose means are then shares of cells.
    return "total" if n_genes >= MIN_GENES_FOR_TOTAL else "log"


def _check_counts(adata: AnnData, layer: str | None, found: Survey) -> None:
    remedy = "SpaceX models counts; for intensities or phenotypes use `method='smoothie'`."
    if not found.are_counts:
        try:
            check_counts(adata, layer, found)
        except ValueError as error:
            raise ValueError(f"{error} {remedy}") from None
    if found.largest == 1:
        raise ValueError(f"The values are all 0 or 1. {remedy}")


def choose_bandwidth(source: Source, subjects: Ints, settings: Settings, n_jobs: int) -> float | None:
    """Return one bandwidth for all subjects, so that their networks describe the same scale; or check the user's."""
    if settings.method not in BANDWIDTH or (settings.published and settings.bandwidth is None):
        return None
    cells = (source.rows[subject] for subject in subjects)
    sections = (source.xy[rows[part]] for rows in cells for part in members(source.library.codes[rows]))
    if settings.bandwidth is not None:
        extent = max(np.ptp(xy, axis=0).max() for xy in sections)
        if not 1e-6 * extent <= settings.bandwidth <= extent:
            raise ValueError(
                f"A `bandwidth` of {settings.bandwidth:g} does not suit sections that are at most {extent:g} wide. "
                "Give it in the units of the coordinates."
            )
        return settings.bandwidth
    distances = np.concatenate(
        list(in_threads(lambda xy: neighbor_distances(distinct_positions(xy)[0]), sections, n_jobs))
    )
    if not len(distances):
        raise ValueError(
            f"No section has more than {SPACING_NEIGHBOR} distinct positions, so there is no cell spacing. Check the "
            "coordinates, and that `library_key` names the sections."
        )
    return BANDWIDTH[settings.method] * float(np.median(distances))
