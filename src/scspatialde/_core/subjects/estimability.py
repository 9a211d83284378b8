"""Find what a set of samples can estimate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..types import Floats, Ints
from .regression import Design

TOLERANCE = 1e-7


class Plan(NamedTuple):
    """How one set of samples answers some questions."""

    design: Design
    #: For each question: its contrasts in the design. There are none if these samples cannot answer it.
    contrasts: list[Ints]


def rank(matrix: Floats) -> int:
    """Return the rank of a matrix of standardised columns."""
    return int(np.linalg.matrix_rank(matrix, rtol=TOLERANCE))


def estimable(
    matrix: Floats, questions: Sequence[Floats], subject: Ints, group: Ints, responses: tuple[Floats, ...]
) -> Plan:
    """Reduce the matrix to full rank, and each question's rows to what it can estimate with replicates to spare."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = values > TOLERANCE * values[0]
    left, values, right = left[:, kept], values[kept], right[kept]
    design = Design(left, np.empty((0, len(values))), subject, group, responses)
    # With one subject in each group there never were replicates, and the genes stand in for them.
    plain = design._replace(matrix=design.member)
    spent, spent_between = design.residual_df == 0 < plain.residual_df, design.between_df == 0 < plain.between_df

    contrasts, positions, n_found = [design.contrasts], [], 0
    for rows in questions:
        small = 10 * TOLERANCE * np.abs(rows).max()
        # Keep the combinations of the rows that involve nothing unseen, such as a level without samples.
        unseen, lengths, _ = np.linalg.svd(rows - rows @ right.T @ right, full_matrices=False)
        unseen = unseen[:, lengths > small]
        seen = rows - unseen @ (unseen.T @ rows)
        found = seen[np.abs(seen).max(axis=1) > small] @ right.T / values
        weights = found @ left.T
        by_subject = np.abs(weights @ np.equal.outer(subject, np.unique(subject))).max(axis=1)
        found = found[~(spent | (spent_between & (by_subject > 10 * TOLERANCE * np.abs(weights).max(axis=1))))]
        contrasts.append(found)
        positions.append(n_found + np.arange(len(found)))
        n_found += len(found)
    return Plan(design._replace(contrasts=np.vstack(contrasts)), positions)
