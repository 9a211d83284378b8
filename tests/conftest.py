import pytest
from helpers import run
from hypothesis import settings

import scspatialde as ssd

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_study():
    return ssd.datasets.tissue_study(n_subjects=3, n_cells=400, n_genes=80, region_imbalance=1)


@pytest.fixture(scope="session")
def shared_fit(shared_study):
    adata = shared_study.copy()
    run(adata)
    return adata


@pytest.fixture
def study(shared_study):
    return shared_study.copy()


@pytest.fixture
def fitted(shared_fit):
    return shared_fit.copy()


@pytest.fixture
def cells():
    return ssd.datasets.cell_study(n_subjects=3, n_cells=60, n_genes=80, median_count=3, depth_ratio=1.5)


@pytest.fixture
def baseline(shared_fit):
    return ssd.get.de_results(shared_fit).set_index("gene")
