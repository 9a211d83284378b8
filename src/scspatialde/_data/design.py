"""Which cells are compared with which: conditions, subjects, samples and splits."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._core.subjects.regression import Design
from .._core.types import Bools, Floats, Ints
from .labels import Labels, find_label, read_labels
from .options import suggest

#: The name of the only split when there is no ``split_by``.
ALL_CELLS = "all"
#: The reference that stands for all other conditions.
REST = "rest"
MAX_SAMPLES = 500
MAX_COMPARISONS = 5000
MIN_CELLS_PER_SAMPLE = 10
#: Without subjects, a sample is a whole condition.
MIN_CELLS_PER_CONDITION = 2


class Study(NamedTuple):
    """The labels of every cell. The reference is condition 0."""

    condition: Labels
    subject: Labels
    split: Labels
    has_subjects: bool
    #: Then no cell has condition 0, and each other is compared with all but itself.
    against_rest: bool
    #: One code a cell for its values of all further variables of the design; -1 where one is missing.
    stratum: Ints

    @property
    def min_cells(self) -> int:
        """A sample with fewer cells than this in a split is left out of it."""
        return MIN_CELLS_PER_SAMPLE if self.has_subjects else MIN_CELLS_PER_CONDITION

    @property
    def labelled(self) -> Bools:
        """Cells that have all labels."""
        return (self.condition.codes >= 0) & (self.subject.codes >= 0) & (self.split.codes >= 0) & (self.stratum >= 0)

    @property
    def sample_ids(self) -> Ints:
        """One a cell, with a meaning only if it is labelled. They sort by condition, stratum and subject."""
        return (self.condition.codes * (self.stratum.max() + 1) + self.stratum) * len(
            self.subject.names
        ) + self.subject.codes


class Split(NamedTuple):
    """The samples of one split. A sample is the cells of one subject in one condition and stratum."""

    name: str
    #: The positions of the cells that are in its samples, in order, and the sample of each.
    cells: Ints
    sample: Ints
    #: One row a sample: ``split``, ``subject``, ``condition`` and ``n_cells``.
    samples: pd.DataFrame
    #: The names of the conditions that are compared with the reference; none if the split lacks the reference.
    compared: list[str]
    #: Of the conditions alone. Its group 0 is the reference, and group k + 1 is ``compared[k]``.
    design: Design
    #: The position of one cell of each sample.
    first: Ints


def read_study(
    adata: AnnData,
    condition_key: str,
    reference: object,
    subject_key: str | None,
    split_by: str | None,
    mask: Bools,
    *,
    allow_rest: bool = False,
) -> Study:
    """Read the labels of the cells in ``mask``, and check that there is a reference and another condition.

    Unless it stands for the rest, a ``reference`` of None is the first condition.
    """
    codes, names = read_labels(adata, condition_key, "condition_key", mask)
    where = f"`obs[{condition_key!r}]`{'' if mask.all() else ' within `mask_obs`'}"
    reference_name = names[0] if reference is None and not allow_rest else find_label(reference, names)
    against_rest = allow_rest and (reference is None or (reference_name is None and reference == REST))
    if reference_name is None and not against_rest:
        raise ValueError(f"`reference={reference!r}` is not in {where}. {suggest(reference, names)}")
    if len(names) < 2:
        raise ValueError(f"{where} has only the condition {names[0]!r}; a comparison needs two.")
    if against_rest:
        condition = Labels(codes + (codes >= 0), [REST, *names])
    else:
        order = np.argsort([name != reference_name for name in names], kind="stable")
        condition = Labels(np.append(np.argsort(order), -1)[codes], [names[code] for code in order])

    whole = Labels(np.zeros(adata.n_obs, dtype=np.int64), [ALL_CELLS])
    subject = whole if subject_key is None else read_labels(adata, subject_key, "subject_key")
    split = whole if split_by is None else read_labels(adata, split_by, "split_by", mask)
    study = Study(condition, subject, split, subject_key is not None, against_rest, whole.codes)
    check_samples(study, [subject_key, condition_key])
    return study


def check_samples(study: Study, keys: Sequence[str | None]) -> None:
    """Refuse too many samples. ``keys`` are the columns that form them."""
    if (n_samples := len(pd.unique(study.sample_ids[study.labelled]))) > MAX_SAMPLES:
        raise ValueError(
            f"The labels of {' and '.join(repr(key) for key in keys if key is not None)} form {n_samples:,} samples, "
            f"and the limit is {MAX_SAMPLES}. `subject_key` should name the animal or patient, and `condition_key` a "
            "few groups. Bin a column that differs from cell to cell."
        )


def check_comparisons(n_splits: int, n_contrasts: int) -> None:
    """Refuse too many tables."""
    if n_splits * n_contrasts > MAX_COMPARISONS:
        raise ValueError(
            f"{n_splits:,} splits and {n_contrasts:,} contrasts ask for {n_splits * n_contrasts:,} comparisons, and "
            f"the limit is {MAX_COMPARISONS:,}. `split_by` should name groups of cells, such as their types."
        )


def pairs(study: Study) -> Iterator[Study]:
    """Yield a study of two conditions for each contrast."""
    codes, (reference, *others) = study.condition
    is_reference = codes >= 0 if study.against_rest else codes == 0
    for code, other in enumerate(others, start=1):
        pair = np.select([codes == code, is_reference], [1, 0], -1)
        # Labels must tell the two apart, also when a condition is itself called "rest".
        yield study._replace(condition=Labels(pair, [reference if reference != other else "the others", other]))


def in_samples_with_counts(study: Study, depth: Floats) -> Bools:
    """Tell the labelled cells whose sample has any depth in their split."""
    ids = np.where(study.labelled, study.sample_ids * len(study.split.names) + study.split.codes, -1)
    return study.labelled & np.isin(ids, pd.unique(ids[depth > 0]))


def make_splits(study: Study, usable: Bools) -> list[Split]:
    """Form the samples of each split from the ``usable`` cells."""
    ids, cells = study.sample_ids, np.flatnonzero(usable & study.labelled)
    members = pd.Series(cells).groupby(study.split.codes[cells]).indices
    return [_make_split(study, name, cells[members.get(code, [])], ids) for code, name in enumerate(study.split.names)]


def check_testable(study: Study, splits: list[Split], *, needs_reference: bool = True) -> None:
    """Refuse a study in which no split can be tested."""
    if not any(split.compared if needs_reference else split.samples["condition"].nunique() > 1 for split in splits):
        present = sorted({condition for split in splits for condition in split.samples["condition"]})
        raise ValueError(
            f"Nothing can be tested: {study.condition.names[0]!r} and another condition must each have "
            f"{'a subject with ' * study.has_subjects}at least {study.min_cells} usable cells"
            f"{' in the same split' * (len(study.split.names) > 1)}. Conditions that have: {present}. "
            "Check `mask_obs`, `split_by`, missing labels and cells without counts."
        )


def count_left_out(chosen: Bools, labelled: Bools, usable: Bools, splits: list[Split]) -> dict[str, int]:
    """Count the cells that are in no sample, by the first reason that applies. Each mask lies within the last."""
    used = np.zeros_like(chosen)
    for split in splits:
        used[split.cells] = True
    remaining = [len(chosen), *(int(mask.sum()) for mask in (chosen, labelled, usable, used))]
    reasons = ["masked", "missing_label", "no_counts", "too_few_cells"]
    return dict(zip(reasons, (-np.diff(remaining)).tolist(), strict=True))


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
                sizes |= side_sizes(side, split.samples[split.samples["condition"] == row[side]])
            rows.append(row | sizes)
    return pd.DataFrame(rows)


def side_sizes(side: str, samples: pd.DataFrame) -> dict[str, int]:
    """Count the subjects and cells on one side of a comparison."""
    return {f"n_subjects_{side}": samples["subject"].nunique(), f"n_cells_{side}": samples["n_cells"].sum()}


def _make_split(study: Study, name: str, cells: Ints, ids: Ints) -> Split:
    _, first, inverse, n_cells = np.unique_all(ids[cells])
    kept = n_cells >= study.min_cells
    first = cells[first[kept]]
    condition, subject = study.condition.codes[first], study.subject.codes[first]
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
    return Split(
        name, cells[kept[inverse]], (np.cumsum(kept) - 1)[inverse[kept[inverse]]], samples, compared, design, first
    )
