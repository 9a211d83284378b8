"""Divide the splits by region, and compare the regions' answers."""

import numpy as np
import pandas as pd

from .._core.network.coarsening import communities
from .._core.pvalues import adjust
from .._core.spatialdenet.regions import Region, departure_pvalues, share_pvalues
from .._core.types import Floats, Ints
from .._data.design import Split, Study, make_splits
from .._data.labels import Labels
from .._data.linear_model import LinearModel
from .._data.network import Network
from .._data.results import SIDES
from .._data.stored_fit import FittedSplit
from ._spatialdenet_answers import Answers, Options
from ._spatialdenet_table import join_pvalues


def find_communities(network: Network) -> Labels:
    """Label the cells by the communities of the network."""
    community = communities(network.features, network.links, network.nodes["n_cells"].to_numpy())
    return Labels(np.append(community, -1)[network.node], [f"region {n + 1}" for n in range(community.max() + 1)])


def cross_with_regions(study: Study, splits: list[Split], region: Labels, named: bool) -> tuple[Labels, list[Split]]:
    """Divide each split by region. Return the cells' labels too. They include the split's, if it is ``named``."""
    names = [f"{split.name} in {each}" if named else each for split in splits for each in region.names]
    codes = np.full(len(region.codes), -1)
    for number, split in enumerate(splits):
        cells = split.cells[region.codes[split.cells] >= 0]
        codes[cells] = number * len(region.names) + region.codes[cells]
    crossed = Labels(codes, names)
    return crossed, make_splits(study._replace(split=crossed), codes >= 0)


def place_regions(found: list[FittedSplit], splits: list[Split], region: Labels) -> list[FittedSplit]:
    """Tell each region's fit which split it is part of, and how many cells of each of that split's samples it has."""
    placed = []
    for number, each in enumerate(found):
        whole, code = divmod(number, len(region.names))
        split = splits[whole]
        n_cells = np.bincount(split.sample[region.codes[split.cells] == code], minlength=len(split.samples))
        placed.append(each._replace(region=region.names[code], whole=whole, region_cells=n_cells))
    return placed


def compare_regions(whole: Answers, regions: list[Answers], model: LinearModel, options: Options) -> pd.DataFrame:
    """Add the tests across regions to the tables, and return the tests of the regions' shares."""
    assert whole.plan is not None
    _add_departures(regions, whole.split.rows, options.correct_composition)
    n_cells, rows = np.array([each.split.region_cells for each in regions], dtype=np.float64), []
    shares, share_pval = n_cells / np.maximum(n_cells.sum(axis=0), 1), share_pvalues(n_cells, whole.plan.design)
    for number, question in enumerate(model.questions):
        if (table := whole.tables[number]) is None:
            continue
        parts = [part for region in regions if (part := region.tables[number]) is not None]
        for name, column in [("any_region", "pval"), ("regions_differ", "departure_pval")]:
            _add_test(table, name, join_pvalues(np.array([part[column] for part in parts]).T) if parts else np.nan)
        sides = question.sides(model.table.iloc[whole.split.rows])
        pval = join_pvalues(share_pval[:, whole.plan.contrasts[number]])
        means = {f"share_{side}": shares[:, sides[n]].mean(axis=1) if sides else np.nan for n, side in enumerate(SIDES)}
        labels = {"split": whole.split.name, "contrast": question.name, "region": [r.split.region for r in regions]}
        rows.append(pd.DataFrame(labels | means | {"pval": pval, "padj": adjust(pval)}))
    return pd.concat(rows)


def _add_departures(regions: list[Answers], rows: Ints, correct_composition: bool) -> None:
    """Add to each region's tables the test of whether its effect differs from the others'."""
    tested, layouts = [], []
    for split, plan, tests, tables, _ in regions:
        if tests and plan and split.fitted:
            tested.append(Region(split.fitted, plan.design, tests.primary.effects, np.searchsorted(rows, split.rows)))
            layouts.append(zip(tables, plan.contrasts, strict=True))
    for layout, pval in zip(layouts, departure_pvalues(tested, len(rows), correct_composition), strict=False):
        for table, contrasts in layout:
            if table is not None:
                _add_test(table, "departure", join_pvalues(pval[:, contrasts]))


def _add_test(table: pd.DataFrame, name: str, pval: Floats | float) -> None:
    table[f"{name}_pval"] = np.where(table["pval"].notna(), pval, np.nan)
    table[f"{name}_padj"] = adjust(table[f"{name}_pval"].to_numpy())
