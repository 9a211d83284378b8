"""Large studies, drawn molecule by molecule, so that time and memory follow the counts that are not 0.

The defaults of the methods were not tuned on this simulator.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import optimize, sparse, spatial

N_REGIONS, N_TYPES, N_LOBES = 5, 20, 24
#: Counts that are not 0, in a piece of the matrix.
PIECE = 2_000_000


class Study(NamedTuple):
    """Two arms, with one section a subject. ``n_cells`` is the total, and ``density`` the share that is not 0.

    A section is a mosaic of five regions, each rich in four of the 20 cell types. Genes differ by region, type and
    subject, and a tenth by arm. Depth differs by section and cell. Molecules come in bursts, which overdisperses them.
    """

    n_subjects: int
    n_cells: int
    n_genes: int
    density: float

    def __str__(self) -> str:
        """Describe the size."""
        return f"{self.n_subjects} subjects, {self.n_cells:,} \u00d7 {self.n_genes:,}, {self.density:.0%} non-zero"

    def tiny(self) -> Self:
        """Return a study that takes no time, for compiling and for trying the benchmarks."""
        return Study(8, 4000, min(self.n_genes, 60), max(self.density, 0.2))

    def in_memory(self, seed: int) -> ad.AnnData:
        """Return the study, with float32 counts in a CSR matrix."""
        adata, pieces = self._draw(seed)
        adata.X = sparse.vstack(list(pieces), format="csr")
        return adata

    def write(self, path: Path, seed: int) -> None:
        """Write the same study as h5ad, a piece at a time, and drop the file from the system's cache."""
        adata, pieces = self._draw(seed)
        adata.write_h5ad(path)
        with h5py.File(path, "a") as file:
            ad.io.write_elem(file, "X", next(pieces))
            for piece in pieces:
                ad.io.sparse_dataset(file["X"]).append(piece)
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _draw(self, seed: int) -> tuple[ad.AnnData, Iterator[sparse.csr_matrix]]:
        rng, size = np.random.default_rng(seed), self.n_cells // self.n_subjects
        subject = np.repeat(np.arange(self.n_subjects), size)
        xy = rng.uniform(size=(self.n_subjects, size, 2))
        lobes = [spatial.KDTree(rng.uniform(size=(N_LOBES, 2))).query(section)[1] for section in xy]
        region = rng.integers(N_REGIONS, size=(self.n_subjects, N_LOBES))[subject, np.concatenate(lobes)]
        kind = rng.integers(N_TYPES, size=len(subject))
        kind = np.where(rng.random(len(kind)) < 0.8, kind - kind % N_REGIONS + region, kind)
        depth = rng.lognormal(0, 0.2, self.n_subjects)[subject] * rng.lognormal(0, 0.4, len(subject))

        by_region = rng.lognormal(0, 0.5, (N_REGIONS, self.n_genes))[np.arange(N_TYPES) % N_REGIONS]
        rates = rng.lognormal(0, 1.2, self.n_genes) * by_region * rng.lognormal(0, 0.5, by_region.shape)
        typical = rng.choice(rates.ravel(), 100_000) * rng.choice(depth, 100_000)
        rates *= optimize.brentq(lambda scale: np.mean(-np.expm1(-scale * typical)) - self.density, 0, 1e3)
        is_de = np.arange(self.n_genes) % 10 == 0
        log2fc = is_de * rng.uniform(0.5, 1.5, self.n_genes) * rng.choice([-1, 1], self.n_genes)

        def pieces() -> Iterator[sparse.csr_matrix]:
            n_pieces = int(size * self.n_genes * self.density / PIECE) + 1
            for number in range(self.n_subjects):
                own = rates * 2 ** (number % 2 * log2fc + rng.normal(0, 0.15, self.n_genes))
                for cells in np.array_split(np.arange(number * size, (number + 1) * size), n_pieces):
                    yield _counts(rng, own, kind[cells], depth[cells])

        obs = {
            "condition": pd.Categorical.from_codes(subject % 2, ["control", "treated"]),
            "subject": _labels("subject", subject),
            "section": _labels("section", subject),
            "cell_type": _labels("type", kind),
            "batch": _labels("batch", subject // 2 % 2),
            "area": depth * rng.lognormal(0, 0.2, len(depth)),
        }
        adata = ad.AnnData(
            obs=pd.DataFrame(obs, index=[f"cell{number}" for number in range(len(subject))]),
            var=pd.DataFrame({"is_de": is_de, "log2fc": log2fc}, [f"gene{number}" for number in range(self.n_genes)]),
            obsm={"spatial": xy.reshape(-1, 2) * 12 * np.sqrt(size)},
        )
        return adata, pieces()


def _labels(prefix: str, codes: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [f"{prefix}{number}" for number in range(codes.max() + 1)])


def _counts(rng: np.random.Generator, rates: np.ndarray, kind: np.ndarray, depth: np.ndarray) -> sparse.csr_matrix:
    """Draw each type's bursts of each gene, and deal them to its cells in proportion to their depths."""
    n_genes, places = rates.shape[1], []
    for each in np.unique(kind):
        cells = np.flatnonzero(kind == each)
        total = depth[cells].sum()
        genes = rng.permutation(np.repeat(np.arange(n_genes), rng.poisson(rates[each] * total)))
        places.append(np.repeat(cells * n_genes, rng.multinomial(len(genes), depth[cells] / total)) + genes)
    places = np.sort(np.concatenate(places))
    first = np.flatnonzero(np.diff(places, prepend=-1))
    counts = np.add.reduceat(np.ceil(0.8 * rng.standard_exponential(len(places), np.float32) + 1e-6), first)
    starts = np.searchsorted(places[first], np.arange(len(kind) + 1) * n_genes)
    return sparse.csr_matrix((counts, places[first] % n_genes, starts), shape=(len(kind), n_genes))
