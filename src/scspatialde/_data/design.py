"""Which cells are compared with which: conditions, subjects, samples and splits."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.subjects.regression import Design
from .._core.types import Bools, Ints
from .labels import Labels, find_label, read_labels
from .options import suggest

#: The name of the only split when there is no ``split_by``.
ALL_CELLS = "all"
MAX_SAMPLES = 500
#: A sample with fewer cells than this in a split is left out of it.
MIN_CELLS_PER_SAMPLE = 10


class Study(NamedTuple):
    """The labels of every cell. The reference is condition 0."""

    condition: Labels
    subject: Labels
    split: Labels

    @property
    def labelled(self) -> Bools:
        """Cells that have all three labels."""
        return (self.condition.codes >= 0) & (self.subject.codes >= 0) & (self.split.codes >= 0)


class Split(NamedTuple):
    """The samples of one split. A sample is the cells of one subject in one condition."""

    name: str
    #: One a cell of the whole object; -1 for cells that are not in this split's samples.
    sample: Ints
    #: One row a sample: ``split``, ``subject``, ``condition`` and ``n_cells``.
    samples: pd.DataFrame
    #: The names of the conditions that are compared with the reference; none if the split lacks the reference.
    compared: list[str]
    #: Its group 0 is the reference, and group k + 1 is ``compared[k]``.
    design: Design


def read_study(
    adata: AnnData, condition_key: str, reference: object, subject_key: str, split_by: str | None, mask: Bools
) -> Study:
    """Read the labels of the cells in ``mask``, and check that there is a reference and another condition."""
    codes, names = read_labels(adata, condition_key, "condition_key", mask)
    where = f"`obs[{condition_key!r}]`{'' if mask.all() else ' within `mask_obs`'}"
    if (reference_name := find_label(reference, names)) is None:
        raise ValueError(f"`reference={reference!r}` is not in {where}. {suggest(reference, names)}")
    if len(names) < 2:
        raise ValueError(f"{where} has only the condition {names[0]!r}; a comparison needs two.")
    order = np.argsort([name != reference_name for name in names], kind="stable")
    condition = Labels(np.append(np.argsort(order), -1)[codes], [names[code] for code in order])

    subject = read_labels(adata, subject_key, "subject_key")
    split = Labels(np.zeros(adata.n_obs, dtype=np.int64), [ALL_CELLS])
    study = Study(condition, subject, split if split_by is None else read_labels(adata, split_by, "split_by", mask))
    if (n_samples := len(pd.unique(_sample_ids(study)[study.labelled]))) > MAX_SAMPLES:
        raise ValueError(
            f"{subject_key!r} and {condition_key!r} form {n_samples:,} samples, and the limit is {MAX_SAMPLES}. "
            "`subject_key` should name the animal or patient, and `condition_key` a few groups."
        )
    return study


def make_splits(study: Study, usable: Bools) -> list[Split]:
    """Form the samples of each split from the ``usable`` cells. Refuse a study in which no split can be tested."""
    ids, usable = _sample_ids(study), usable & study.labelled
    splits = [
        _make_split(study, name, np.where(usable & (study.split.codes == code), ids, -1))
        for code, name in enumerate(study.split.names)
    ]
    if not any(split.compared for split in splits):
        present = sorted({condition for split in splits for condition in split.samples["condition"]})
        raise ValueError(
            f"Nothing can be tested: {study.condition.names[0]!r} and another condition must each have a subject with "
            f"at least {MIN_CELLS_PER_SAMPLE} usable cells{' in the same split' * (len(splits) > 1)}. Conditions with "
            f"such a subject: {present}. Check `mask_obs`, `split_by`, missing labels and cells without counts."
        )
    return splits


def list_comparisons(study: Study, splits: list[Split]) -> pd.DataFrame:
    """One row for every split and contrast, testable or not, with the numbers of subjects and cells on each side."""
    reference, *others = study.condition.names
    rows = []
    for split in splits:
        for other in others:
            row = {
                "split": split.name,
                "contrast": f"{other} vs {reference}",
                "reference": reference,
                "compared": other,
            }
            sizes: dict[str, int] = {}
            for side in ("reference", "compared"):
                n_cells = split.samples.loc[split.samples["condition"] == row[side], "n_cells"]
                sizes |= {f"n_subjects_{side}": len(n_cells), f"n_cells_{side}": n_cells.sum()}
            rows.append(row | sizes)
    return pd.DataFrame(rows)


def _sample_ids(study: Study) -> Ints:
    return study.condition.codes * len(study.subject.names) + study.subject.codes


def _make_split(study: Study, name: str, ids: Ints) -> Split:
    found, inverse, n_cells = np.unique(ids, return_inverse=True, return_counts=True)
    kept = (found >= 0) & (n_cells >= MIN_CELLS_PER_SAMPLE)
    condition, subject = np.divmod(found[kept], len(study.subject.names))
    samples = pd.DataFrame(
        {
            "split": name,
            "subject": [study.subject.names[code] for code in subject],
            "condition": [study.condition.names[code] for code in condition],
            "n_cells": n_cells[kept],
        }
    )
    present, condition = np.unique(condition, return_inverse=True)
    compared = [study.condition.names[code] for code in present[1:]] if 0 in present else []
    means = np.eye(len(present))
    design = Design(means[condition], means[1:] - means[:1], subject, condition)
    return Split(name, np.where(kept, np.cumsum(kept) - 1, -1)[inverse], samples, compared, design)
