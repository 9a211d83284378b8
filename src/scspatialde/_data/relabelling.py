"""Give subjects false conditions, so that no gene can truly differ by them."""

import numpy as np
import pandas as pd

from .._core.subjects.estimability import Plan, estimable
from .._core.types import Ints
from .linear_model import LinearModel

N_CANDIDATES = 100
#: A relabelling is used if its contrasts' variance is within this factor of that of the best balanced one.
MAX_INFLATION = 1.2


class Relabellings:
    """Random conditions for all samples: shuffled among the subjects or, where a subject has several, within it."""

    def __init__(self, model: LinearModel, condition: str, rng: np.random.Generator) -> None:
        self.model, column = model, model.table[condition]
        level, subject = pd.factorize(column, sort=True)[0], pd.factorize(model.subject)[0]
        pairs, first, pair = np.unique(
            np.column_stack([subject, level]), axis=0, return_index=True, return_inverse=True
        )
        within = pairs[:, 0] * (len(pairs) > subject.max() + 1)
        orders = [np.lexsort([rng.random(len(pairs)), within]) for _ in range(N_CANDIDATES)]
        self.tables = [model.table.assign(**{condition: column.array[first[order][pair.ravel()]]}) for order in orders]
        self.matrices = np.split(model.encoding.encode(pd.concat(self.tables, ignore_index=True)), N_CANDIDATES)

    def plans(self, samples: Ints, most: int) -> list[Plan]:
        """Return distinct, well balanced designs for some samples. The true design stays in them, as covariates."""
        model, found = self.model, {}
        rows = [np.hstack([np.zeros_like(each), each]) for each in model.rows]
        for table, false in zip(self.tables, self.matrices, strict=True):
            matrix = np.hstack([model.encoding.matrix[samples], false[samples]])
            plan = estimable(matrix, rows, *model.structure(table, samples))
            if len(plan.design.contrasts) and plan.design.residual_df:
                # The same for a relabelling and its mirror image.
                weights = plan.design.weights
                found[(np.round(weights @ weights.T / (weights**2).max(), 5) + 0.0).tobytes()] = plan
        plans = list(found.values())
        plans = [plan for plan in plans if len(plan.design.contrasts) == max(len(p.design.contrasts) for p in plans)]
        variances = np.array([(plan.design.weights**2).sum() for plan in plans])
        return [plans[n] for n in np.flatnonzero(variances <= MAX_INFLATION * variances.min(initial=np.inf))[:most]]
