import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.special import expit, ndtr

from .._core.types import Floats
from .._data.options import check_count

N_MODULES = 3
CELL_TYPES = ["tumour", "immune", "stroma"]
#: In micrometres: the typical distance between cells, and the pixels and the blur that make the fields.
SPACING, PIXEL, BLUR = 12, 10, 15
#: The share of a gene's biological variance that is spatial. The rest differs from cell to cell.
SPATIAL_SHARE = 0.6


def patient_cohort(
    *,
    n_patients: int = 80,
    n_sections: int = 2,
    n_cells: int = 400,
    n_genes: int = 30,
    signal: float = 2.0,
    mean_count: float = 3.0,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate patients whose outcomes depend on how strongly their genes are co-expressed.

    Three modules hold a fifth of the genes each. A module's genes follow one activity, which varies in space and from
    cell to cell. How closely they follow it differs between patients, while their means and variances do not. Risk
    rises with the strength of module 0 and with age, and falls with the strength of module 1.

    Parameters
    ----------
    n_patients
        Number of patients.
    n_sections
        Sections of each patient. All have the same range of coordinates.
    n_cells
        Cells in each section.
    n_genes
        Number of genes.
    signal
        Standard deviation of the modules' part of the risk, in log odds and log hazard. At 0 only age matters.
    mean_count
        Typical count of a gene in a cell.
    rng
        Seed.

    Returns
    -------
    Counts, with ``obsm["spatial"]``. ``obs`` has ``patient``, ``section``, ``cell_type``, ``age``, and the outcomes
    ``relapse``, ``score``, and ``months`` with ``died``. The truth is in ``obs["true_risk"]``; in ``var["module"]``,
    which is -1 for genes in no module; and in ``uns["module_strength"]``, patients by modules, the correlation between
    two of a module's genes before counting noise.

    Examples
    --------
    >>> import scspatialde as ssd
    >>> cells = ssd.datasets.patient_cohort(n_patients=4, n_cells=100, n_genes=10)
    >>> cells.shape, cells.var["module"].tolist()
    ((800, 10), [0, 0, 1, 1, 2, 2, -1, -1, -1, -1])
    """
    sizes = {"n_patients": n_patients, "n_sections": n_sections, "n_cells": n_cells, "n_genes": n_genes}
    for argument, value in sizes.items():
        check_count(value, argument)
    rng = np.random.default_rng(rng)
    module = 5 * np.arange(n_genes) // n_genes
    module[module >= N_MODULES] = -1
    trait = rng.normal(size=(n_patients, N_MODULES))
    strength = 0.05 + 0.8 * ndtr(trait)
    clinical = _outcomes(rng, signal * (trait[:, 0] - trait[:, 1]) / np.sqrt(2))
    log_mean = np.log(mean_count) + rng.normal(0, 0.4, n_genes) + rng.normal(0, 0.15, (len(CELL_TYPES), n_genes))

    counts, positions, types = [], [], []
    for patient in np.repeat(np.arange(n_patients), n_sections):
        xy = rng.uniform(0, SPACING * np.sqrt(n_cells), (n_cells, 2))
        activity, share = _activities(rng, xy, n_genes + N_MODULES), np.where(module >= 0, strength[patient, module], 0)
        latent = np.sqrt(share) * activity[:, n_genes + module] + np.sqrt(1 - share) * activity[:, :n_genes]
        cell_type = rng.choice(len(CELL_TYPES), n_cells, p=[0.5, 0.3, 0.2])
        mean = rng.lognormal(0, 0.2, (n_cells, 1)) * np.exp(log_mean[cell_type] + 0.6 * latent - 0.6**2 / 2)
        counts.append(sparse.csr_matrix(rng.poisson(mean), dtype=np.float32))
        positions.append(xy)
        types.append(cell_type)

    patients = [f"patient{number + 1:0{len(str(n_patients))}}" for number in range(n_patients)]
    sections = [f"{patient}.{number + 1}" for patient in patients for number in range(n_sections)]
    section = np.repeat(np.arange(len(sections)), n_cells)
    labels = {
        "patient": pd.Categorical.from_codes(section // n_sections, patients),
        "section": pd.Categorical.from_codes(section, sections),
        "cell_type": pd.Categorical.from_codes(np.concatenate(types), CELL_TYPES),
    }
    columns = labels | {name: values[section // n_sections] for name, values in clinical.items()}
    return AnnData(
        sparse.vstack(counts, format="csr"),
        obs=pd.DataFrame(columns, index=[f"cell{number}" for number in range(len(section))]),
        var=pd.DataFrame({"module": module}, index=[f"gene{number}" for number in range(n_genes)]),
        obsm={"spatial": np.vstack(positions)},
        uns={"module_strength": strength},
    )


def _outcomes(rng: np.random.Generator, module_risk: Floats) -> dict[str, np.ndarray]:
    """Return age, and outcomes that follow a logistic, a linear and a proportional-hazards model."""
    n_patients = len(module_risk)
    age = rng.normal(62, 9, n_patients).round()
    risk = module_risk + 0.05 * (age - 62)
    # Weibull times, whose hazard rises with time.
    death = 50 * (rng.exponential(size=n_patients) / np.exp(risk)) ** (1 / 1.3)
    follow_up = rng.uniform(36, 144, n_patients)
    return {
        "age": age,
        "relapse": rng.uniform(size=n_patients) < expit(risk),
        "score": rng.normal(risk),
        "months": np.minimum(death, follow_up),
        "died": death <= follow_up,
        "true_risk": risk,
    }


def _activities(rng: np.random.Generator, xy: Floats, n_activities: int) -> Floats:
    """Return independent activities of variance 1, cells by activities: blurred noise, plus each cell's own."""
    pixel = (xy // PIXEL).astype(np.int64)
    noise = rng.normal(size=(*(pixel.max(axis=0) + 1), n_activities))
    fields = gaussian_filter(noise, BLUR / PIXEL, mode="wrap", axes=(0, 1))
    spatial = fields[pixel[:, 0], pixel[:, 1]] / np.sqrt(np.mean(fields**2))
    return np.sqrt(SPATIAL_SHARE) * spatial + np.sqrt(1 - SPATIAL_SHARE) * rng.normal(size=spatial.shape)
