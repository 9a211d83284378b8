import pytest
from helpers import run
from hypothesis import settings

import scspatialde as ssd

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def _study():
    return ssd.datasets.tissue_study(n_subjects=3, n_cells=400, n_genes=80, region_imbalance=1)


@pytest.fixture(scope="session")
def _fitted(_study):
    adata = _study.copy()
    run(adata)
    return adata


@pytest.fixture
def study(_study):
    return _study.copy()


@pytest.fixture
def fitted(_fitted):
    return _fitted.copy()


@pytest.fixture
def baseline(_fitted):
    return ssd.get.de_results(_fitted).set_index("gene")
