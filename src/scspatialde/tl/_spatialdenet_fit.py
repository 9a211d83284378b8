"""SpatialDENet's first stage for a whole study: every split, and every region of one."""

import numpy as np

from .._core.cluster import Workers, spread_splits
from .._core.compute import in_threads
from .._core.counts import members
from .._core.spatialdenet.analysis import Cells, Settings, fit_published, fit_samples
from .._core.spatialdenet.fit import Field
from .._core.spatialdenet.spillover import expression_around
from .._core.types import Floats, Ints
from .._data.design import Split
from .._data.labels import label_text
from .._data.linear_model import LinearModel
from .._data.network import Network, Tissue
from .._data.space import nearest_edges
from .._data.stored_fit import FittedSplit


class Fitter:
    """Fits splits, and keeps their fields."""

    def __init__(self, cells: Cells, network: Network, model: LinearModel, settings: Settings) -> None:
        self.cells, self.network, self.model, self.settings = cells, network, model, settings

    def fit_all(self, splits: list[Split], rows: list[Ints]) -> tuple[list[FittedSplit], list[Field]]:
        """Return an item for each split, and the fields of those that had something to compare."""

        def work(number: int, workers: Workers) -> tuple[FittedSplit, Field | None]:
            return self._fit(splits[number], rows[number], self.settings._replace(workers=workers))

        sizes = [len(split.cells) for split in splits]
        found, fields = zip(*spread_splits(work, sizes, self.settings.workers, "Fitting", "split"), strict=True)
        return list(found), [field for field in fields if field is not None]

    def _fit(self, split: Split, rows: Ints, settings: Settings) -> tuple[FittedSplit, Field | None]:
        samples, time = split.samples, self.model.time
        if time is not None:
            samples = samples.assign(time=[label_text(each) for each in self.model.table[time].iloc[rows]])
        found = FittedSplit(split.name, samples, rows)
        if len(self.model.table[self.model.focus].iloc[rows].drop_duplicates()) < 2:
            return found, None
        cells, network = (self.cells, split.cells, split.sample), (self.network.links, self.network.features)
        if settings.published:
            group = self.model.plan(rows).design.group
            fitted, field, log_rates = fit_published(*cells, group, *network, settings, split.name)
            return found._replace(fitted=fitted, log_rates=log_rates), field
        fitted, field = fit_samples(*cells, *network, settings, split.name)
        return found._replace(fitted=fitted), field


def neighbor_totals(tissue: Tissue, kind: Ints, splits: list[Split], n_jobs: int) -> list[Floats | None]:
    """Return what the neighbours of other kinds express around each split's cells, genes by samples."""
    parts = [cells for cells in members(tissue.part) if tissue.part[cells[0]] >= 0]
    edges = in_threads(lambda cells: cells[nearest_edges(tissue.xy[cells])], parts, n_jobs, lazily=True)
    receiver, starts = np.full(len(kind), -1), np.cumsum([0, *(len(split.samples) for split in splits)])
    for split, start in zip(splits, starts, strict=False):
        receiver[split.cells] = start + split.sample
    totals = expression_around(tissue.counts.matrix, edges, kind, tissue.part, receiver, n_jobs)
    return [own if own.size else None for own in np.split(totals, starts[1:-1], axis=1)]
