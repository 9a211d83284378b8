"""Settings for the tests and the docstring examples alike."""

import os
from collections.abc import Iterator

import matplotlib.pyplot as plt
import pytest

plt.switch_backend("agg")


def pytest_configure(config: pytest.Config) -> None:
    """Give each parallel worker one BLAS thread, as more would fight over the cores. Workers start after this."""
    if config.getoption("numprocesses", None):
        os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))


@pytest.fixture(autouse=True)
def _close_figures() -> Iterator[None]:
    yield
    plt.close("all")
