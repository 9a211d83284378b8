"""Draws of the subnetworks through the paper's polar expansion, by preconditioned Hamiltonian Monte Carlo.

U is the polar factor of a matrix X of independent normals, of variance one over the number of genes. A draw needs no
eigendecomposition, so its cost grows with the square of the genes and not the cube.
"""

import math

import numpy as np

from ..types import Floats
from .networks import Sums
from .stiefel import polar, preconditioner

TARGET_ACCEPTANCE = 0.8
#: A trajectory's length in posterior standard deviations. Around a quarter turn, the next draw is independent.
DURATION = (1.2, 2.4)
MAX_STEPS = 40


class Hamiltonian:
    """One chain's sampler of the subnetworks. It tunes itself in the first ``n_warmup`` draws only."""

    def __init__(self, u: Floats, n_warmup: int) -> None:
        self.x, self.step_size, self.n_warmup, self.n_drawn = u, u.size**-0.25, n_warmup, 0

    def draw(self, sums: Sums, scaled_loadings: Floats, rng: np.random.Generator) -> Floats:
        """Move once. The loadings are divided by the noise's standard deviation."""
        n_genes = len(self.x)
        if self.n_drawn <= self.n_warmup // 2:
            self.scaled = preconditioner(polar(self.x)[0], scaled_loadings, n_genes)

        def evaluate(x: Floats) -> tuple[Floats, float, Floats]:
            u, pull_back = polar(x)
            pushed = sums.times(u)
            height = float(np.vdot(u, pushed) - n_genes * np.vdot(x, x) / 2)
            return u, height, self.scaled(2 * pull_back(pushed) - n_genes * x)

        x, momentum = self.x, rng.standard_normal(self.x.shape)
        step, (u, height, force) = self.step_size * rng.uniform(0.8, 1.2), evaluate(x)
        start = height - np.vdot(momentum, momentum) / 2
        for _ in range(min(math.ceil(rng.uniform(*DURATION) / step), MAX_STEPS)):
            momentum = momentum + step / 2 * force
            x = x + step * self.scaled(momentum)
            moved, height, force = evaluate(x)
            momentum += step / 2 * force
            if not (gain := height - np.vdot(momentum, momentum) / 2 - start) > -1000:  # It has diverged.
                gain = -np.inf
                break
        acceptance = math.exp(min(gain, 0))

        self.n_drawn += 1
        if self.n_drawn <= self.n_warmup:
            self.step_size *= math.exp((acceptance - TARGET_ACCEPTANCE) / math.sqrt(self.n_drawn))
        if rng.random() < acceptance:
            self.x, u = x, moved
        return u
