"""What the plots need beyond the public tables."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._data.chunks import read_genes
from .._data.design import ALL_CELLS
from .._data.labels import find_label, label_text, read_labels
from .._data.lazy import accepts_lazy as accepts_lazy
from .._data.results import choose_label, gene_positions, read_info, read_tables
from .._data.space import read_coordinates
from ._de_results import de_results
from ._field import field
from ._subject_expression import subject_expression

#: The labels of a cell, and the tools' arguments that name their columns.
LABEL_ARGUMENTS = {"condition": "condition_key", "subject": "subject_key", "section": "library_key"}


class SplitResults(NamedTuple):
    """The part of a tool's results that is about one split."""

    name: str
    params: dict[str, Any]
    comparisons: pd.DataFrame
    table: pd.DataFrame

    @property
    def has_intensities(self) -> bool:
        """Whether the tool modelled intensities, not counts."""
        return bool(self.params.get("family") == "lognormal")

    def title(self, text: str) -> str:
        """Add the split's name, if there are splits."""
        return text if self.params["split_by"] is None and self.name == ALL_CELLS else f"{text} in {self.name}"

    def hits(self, table: pd.DataFrame, fdr: float | None) -> tuple[pd.Series, float]:
        """Tell which rows of a part of the table are hits, and at which FDR: by default the tool's, or 0.05."""
        fdr = self.params.get("fdr", 0.05) if fdr is None else fdr
        if not 0 <= fdr <= 1:
            raise ValueError(f"`fdr` must be a number between 0 and 1, not {fdr!r}.")
        hit = table["padj"] < fdr
        if self.params["variant"] != "published" and (min_distance := self.params.get("min_distance")):
            hit &= table["distance"] >= min_distance
        return hit, fdr


def split_results(adata: AnnData, key: str, split: str | None) -> SplitResults:
    """Return the results of the named split, or of the only one."""
    info, table = read_info(adata, key), de_results(adata, key)
    comparisons = info["comparisons"]
    name = choose_label(split, comparisons["split"], "split")
    return SplitResults(name, info["params"], comparisons[comparisons["split"] == name], table[table["split"] == name])


def gene_samples(adata: AnnData, gene: str, key: str, split: str | None) -> tuple[pd.DataFrame, SplitResults]:
    """Return a gene's expression in the samples of one split, and that split's results."""
    samples, results = subject_expression(adata, gene, key=key), split_results(adata, key, split)
    samples = samples[samples["split"] == results.name]
    if samples["unadjusted"].isna().all():
        status = results.table.loc[results.table["gene"] == gene, "status"].iloc[0]
        raise ValueError(f"There is nothing to draw for {results.title(repr(gene))}: its status is {status!r}.")
    return samples, results


def one_contrast(results: SplitResults, contrast: str | None) -> pd.DataFrame:
    """Return the rows of a contrast, named in full or by the condition that it compares."""
    return results.table[results.table["contrast"] == _contrast_name(results.comparisons, contrast)]


def chosen_comparisons(
    adata: AnnData, key: str, split: str | None, contrast: str | None
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """Return all comparisons, or those of the named split and contrast, and their tables."""
    comparisons = read_info(adata, key)["comparisons"].reset_index(drop=True)
    if split is not None:
        comparisons = comparisons[comparisons["split"] == choose_label(split, comparisons["split"], "split")]
    if contrast is not None:
        comparisons = comparisons[comparisons["contrast"] == _contrast_name(comparisons, contrast)]
    tables = read_tables(adata, key)
    return comparisons, [tables[row] for row in comparisons.index]


def _contrast_name(comparisons: pd.DataFrame, contrast: str | None) -> str:
    names = comparisons["contrast"]
    if contrast is not None and contrast not in set(names):
        compared = find_label(contrast, [name for name in comparisons["compared"] if name])
        if compared is not None:
            return choose_label(None, names[comparisons["compared"] == compared], "contrast")
    return choose_label(contrast, names, "contrast")


def order_conditions(conditions: Iterable[str], comparisons: pd.DataFrame) -> list[str]:
    """Return the distinct conditions: numbers by size, and otherwise the reference first."""
    names, references = list(dict.fromkeys(conditions)), set(comparisons["reference"])
    if pd.to_numeric(pd.Series(names), errors="coerce").notna().all():
        return sorted(names, key=float)
    return sorted(names, key=lambda name: name not in references)


def time_order(adata: AnnData, params: dict[str, Any], samples: pd.DataFrame) -> np.ndarray:
    """Return what sorts the samples by their ``time``, if any: numbers by size, and other labels as in ``obs``."""
    if "time" not in samples:
        return np.zeros(len(samples))
    times = samples["time"].astype(object)
    if (numbers := pd.to_numeric(times, errors="coerce")).notna().all():
        return np.asarray(numbers)
    known = read_labels(adata, params["time_key"], "time_key").names if params["time_key"] in adata.obs else []
    return pd.Index([*known, *times]).unique().get_indexer(times)


def condition_colors(adata: AnnData, condition_key: str) -> dict[str, str]:
    """Return the colours that scanpy has stored for a column's categories, if any."""
    column = adata.obs.get(condition_key)
    if column is None or not isinstance(column.dtype, pd.CategoricalDtype):
        return {}
    stored = adata.uns.get(f"{condition_key}_colors", [])
    return dict(zip(map(label_text, column.cat.categories), stored, strict=False))


def cell_labels(adata: AnnData, params: dict[str, Any], split: str) -> pd.DataFrame:
    """Return the labels of the split's cells, indexed by position. Without ``split_by``, all cells are in it."""
    arguments = LABEL_ARGUMENTS | {"split": "split_by", "time": "time_key"}
    columns = {
        name: pd.Categorical.from_codes(*read_labels(adata, params[argument], argument))
        for name, argument in arguments.items()
        if params.get(argument) is not None
    }
    cells = pd.DataFrame(columns).dropna()
    return cells[cells["split"] == split] if "split" in cells else cells


def cell_values(adata: AnnData, gene: str, key: str, split: str, *, use_field: bool) -> tuple[pd.DataFrame, str]:
    """Return the split's cells with their labels, ``x``, ``y`` and ``value``, and what the value is."""
    info = read_info(adata, key)
    cells = cell_labels(adata, info["params"], split)
    xy = read_coordinates(adata, info["params"]["spatial_key"], np.isin(np.arange(adata.n_obs), cells.index))
    if use_field:
        values, label = field(adata, gene, key=key, split=split, per_cell=True).to_numpy(), "field (log2)"
    else:
        column, label, _ = cell_expression(adata, [gene], key)
        values = column.toarray()
    return cells.assign(x=xy[cells.index, 0], y=xy[cells.index, 1], value=values[cells.index, 0]), label


def cell_expression(adata: AnnData, genes: Sequence[str], key: str) -> tuple[sparse.csr_array, str, bool]:
    """Return the genes' values in all cells, what they are, and whether they are counts."""
    info = read_info(adata, key)
    params = info["params"]
    if params["layer"] is not None and params["layer"] not in adata.layers:
        raise KeyError(f"`adata.layers[{params['layer']!r}]`, which the tool read, is gone. Put it back.")
    matrix = adata.X if params["layer"] is None else adata.layers[params["layer"]]
    positions, order = np.unique(gene_positions(adata, genes), return_inverse=True)
    values, totals = read_genes(matrix, positions)
    values = values[:, order]
    if params.get("family") == "lognormal":
        return values, "intensity", False
    # Since the fit, the user may have normalised the matrix, or dropped the genes that gave the depth.
    are_counts = not (values.data % 1).any() and values.data.min(initial=0) >= 0
    if not are_counts or adata.n_vars != info.get("n_genes", adata.n_vars):
        return values, "expression as stored", are_counts
    depth = np.maximum(totals, 1)
    return sparse.diags_array(np.median(depth) / depth).tocsr() @ values, "counts at median depth", True
