"""Keep SpatialDENet's first stage, so that further tests need no counts.

It lives in ``uns``, whole: priors and composition come from all genes, also after the object has lost some.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.spatialdenet.evidence import Fitted
from .._core.spatialdenet.fit import Fits
from .._core.types import Bools, Floats, Ints
from .counts import check_gene_names
from .formula import Formula, build_formula, read_names
from .options import suggest
from .questions import is_categorical
from .results import read_info, read_varm, with_text_index


class FittedSplit(NamedTuple):
    """A cell type, a region of one, or all cells."""

    name: str
    #: One row a sample, as in ``uns[key]["samples"]``, and where each is among the samples of the study.
    samples: pd.DataFrame
    rows: Ints
    #: None if there was nothing to compare.
    fitted: Fitted | None = None
    #: Genes by samples: what the neighbours of other types express, summed over the cells.
    neighbors: Floats | None = None
    #: For a region: its label, the position of the split that it is part of, and its cells in that split's samples.
    region: str | None = None
    whole: int | None = None
    region_cells: Ints | None = None
    #: Genes by samples, for the published variant, whose fit is by group.
    log_rates: Floats | None = None


class StudyFit(NamedTuple):
    """All that was fitted in one run."""

    #: One row a sample: the design's variables, and a code for the subject.
    table: pd.DataFrame
    subject: Ints
    splits: list[FittedSplit]
    regions: list[FittedSplit]
    #: One a gene: whether to report it, and the unit of its values.
    chosen: Bools
    unit: Floats


def pack_fit(fit: StudyFit) -> dict[str, Any]:
    """Lay the fit out for ``uns``."""
    return {
        "variables": np.array(fit.table.columns, dtype=object),
        "table": with_text_index(fit.table.set_axis([f"v{number}" for number in range(fit.table.shape[1])], axis=1)),
        "subject": fit.subject,
        "chosen": fit.chosen,
        "unit": fit.unit,
        "splits": {str(number): _pack_split(split) for number, split in enumerate(fit.splits)},
        "regions": {str(number): _pack_split(split) for number, split in enumerate(fit.regions)},
    }


def read_fit(adata: AnnData, key: str) -> tuple[StudyFit, dict[str, Any], Ints]:
    """Return the fit, the rest of ``uns[key]``, and where each of the object's genes is in the fit."""
    check_gene_names(adata)
    info = read_info(adata, key, "spatialdenet")
    if source := info["params"].get("fit_key") or info["params"].get("whole_key"):
        raise ValueError(f"{key!r} holds further results of a fit. Pass the fit's own `key={source!r}`.")
    if "fit" not in info:
        raise ValueError(
            f"The results under {key!r} keep no fit, as they are of the published variant or of scspatialde 0.2 or "
            "earlier. Run `scspatialde.tl.spatialdenet` again, with the default variant."
        )
    stored = info.pop("fit")
    splits, regions = (
        [_unpack_split(part[str(n)]) for n in range(len(part))] for part in (stored["splits"], stored["regions"])
    )
    table = stored["table"].set_axis(stored["variables"], axis=1).reset_index(drop=True)
    fit = StudyFit(table, stored["subject"], splits, regions, stored["chosen"], stored["unit"])
    return fit, info, np.asarray(read_varm(adata, f"{key}_position"))[:, 0]


def stored_formula(fit: StudyFit, params: Mapping[str, Any], design: str | None = None) -> Formula:
    """Return the model of the fit's samples, or another ``design`` of its columns."""
    keys, covariates = (params["condition_key"], params["subject_key"]), read_names(params.get("covariates"), "")
    if design is None:
        formula = build_formula(*keys, params.get("design"), covariates, params.get("time_key"))
    else:
        formula = build_formula(*keys, design, [], None)
    of_cells = [name for name in read_names(params.get("cell_covariates"), "") if formula.is_additive(name)]
    formula = formula.without(of_cells)
    for name in formula.columns:
        if name not in fit.table:
            raise KeyError(
                f"{name!r} does not describe the fit's samples. Run `tl.spatialdenet` with it in `design`. "
                f"{suggest(name, fit.table)}"
            )
        if name in (formula.computed if is_categorical(fit.table[name]) else formula.categorical):
            kind = "categories" if is_categorical(fit.table[name]) else "a number"
            raise TypeError(
                f"The fit read {name!r} as {kind}. Run `tl.spatialdenet` with this `design` to change that."
            )
    return formula


def _pack_split(split: FittedSplit) -> dict[str, Any]:
    packed = split._asdict() | {"samples": with_text_index(split.samples) if len(split.samples) else None}
    if (fitted := split.fitted) is not None:
        row, column = np.triu_indices(len(fitted.cells))
        fits = fitted.fits._replace(covariances=np.ascontiguousarray(fitted.fits.covariances[:, :, row, column]))
        packed["fitted"] = fitted._asdict() | {"fits": fits._asdict()}
    return {name: value for name, value in packed.items() if value is not None}


def _unpack_split(packed: Mapping[str, Any]) -> FittedSplit:
    samples = packed.get("samples", pd.DataFrame(columns=["split", "subject", "condition", "n_cells"]))
    split = FittedSplit(**{**packed, "samples": samples.reset_index(drop=True), "fitted": None})
    if "fitted" not in packed:
        return split
    fits, place = Fits(**packed["fitted"]["fits"]), np.zeros((len(split.rows),) * 2, dtype=np.int64)
    row, column = np.triu_indices(len(place))
    place[row, column] = place[column, row] = np.arange(len(row))
    fits = fits._replace(covariances=fits.covariances[:, :, place])
    return split._replace(fitted=Fitted(**{**packed["fitted"], "fits": fits}))
