"""A real dask cluster on this machine gives the results of threads."""

import os
import threading
import time
from functools import partial

import dask
import dask.array
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import scspatialde as ssd
from scspatialde._core.cluster import Workers, spread, spread_splits
from scspatialde._data import options

KEYS = {"reference": "control", "subject_key": "subject"}
#: Freshly compiled kernels and those loaded from the cache differ in the last digits.
ROUNDING = {"rtol": 1e-8, "atol": 1e-11}


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": "CRITICAL"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        yield client


def n_finished(client):
    """Count our tasks that the workers have run."""
    prefix = client.run_on_scheduler(
        lambda dask_scheduler: dict(getattr(dask_scheduler.task_prefixes.get("scspatialde"), "state_counts", {}))
    )
    return prefix.get("memory", 0)


def spatialdenet(**options):
    adata = ssd.datasets.tissue_study(n_subjects=2, n_cells=300, n_genes=600)
    ssd.tl.spatialdenet(adata, "condition", **KEYS, library_key="section", **options)
    return ssd.get.de_results(adata)


def degman(**options):
    adata = ssd.datasets.tissue_study(n_subjects=2, n_cells=100, n_genes=40)
    adata.X = dask.array.from_array(adata.X.toarray(), chunks=(150, -1))
    ssd.tl.degman(adata, "condition", reference="control", subject_key=None, **options)
    return ssd.get.de_results(adata, "degman")


def networks(**options):
    cells = ssd.datasets.patient_cohort(n_patients=12, n_genes=20)
    cohort = ssd.pp.coexpression(cells, subject_key="patient", library_key="section", **options)
    return pd.DataFrame(ssd.get.networks(cohort).reshape(12, -1))


def folds(**options):
    cells = ssd.datasets.patient_cohort(n_patients=30, n_genes=12)
    cohort = ssd.pp.coexpression(cells, subject_key="patient", library_key="section", n_jobs=1)
    ssd.tl.cross_validate(cohort, outcome="score", n_repeats=1, **options)
    return cohort.obsm["cross_validate"]


@pytest.mark.parametrize("job", [spatialdenet, degman, networks, folds])
def test_workers_give_the_results_of_threads(client, job):
    before, expected = n_finished(client), job(n_jobs=2)
    assert n_finished(client) == before
    pd.testing.assert_frame_equal(job(), expected, **ROUNDING)
    assert n_finished(client) >= before + 3


def test_a_worker_killed_in_the_middle_of_a_run(client, tmp_path):
    class Crash(WorkerPlugin):
        """Ends the first worker that finishes one of our tasks, before the result has left it."""

        def transition(self, key, start, finish, **kwargs):
            if str(key).startswith("scspatialde") and finish == "memory" and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os._exit(1)

    client.register_plugin(Crash(), name="crash")
    found = spatialdenet()
    client.wait_for_workers(2)
    client.unregister_worker_plugin("crash")
    assert (tmp_path / "killed").exists()
    pd.testing.assert_frame_equal(found, spatialdenet(n_jobs=1), **ROUNDING)


def test_an_error_reaches_the_caller_and_leaves_no_task(client):
    with pytest.raises(ZeroDivisionError):
        list(spread(partial(divmod, 1), int, range(200), Workers(1, client)))
    for _ in range(100):
        if not (left := client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))):
            break
        time.sleep(0.1)
    assert left == 0


def test_the_cluster_is_left_alone_when_dask_would_leave_it(client):
    assert options.resolve_workers(None).client is client
    with dask.config.set(scheduler="threads"):
        assert options.resolve_workers(None).client is None
    assert client.submit(lambda: options.resolve_workers(None).client is None).result()


def test_workers_of_another_version_are_not_used(client, monkeypatch, caplog):
    here = os.getpid()
    monkeypatch.setattr(options, "version", lambda _: str(os.getpid() == here))
    assert options.resolve_workers(None).client is None
    assert "2 of its workers lack this version" in caplog.text


def test_splits_side_by_side_leave_the_settings_alone(client):
    adata = ssd.datasets.cell_type_study(n_cells=200, n_genes=40)
    adata.obs["part"] = (adata.obs_names.argsort() % 6).astype(str)
    before, found = dask.config.get("distributed.admin.large-graph-warning-threshold"), []
    for n_jobs in (None, 1):
        ssd.tl.degman(adata, "condition", **KEYS, split_by="part", n_jobs=n_jobs)
        found.append(ssd.get.de_results(adata, "degman"))
    pd.testing.assert_frame_equal(*found, **ROUNDING)
    assert dask.config.get("distributed.admin.large-graph-warning-threshold") == before


def test_an_interrupt_ends_the_other_splits():
    started, interrupted, ended, done = threading.Event(), threading.Event(), threading.Event(), []

    def step(task):
        started.set()
        interrupted.wait(60)
        done.append(task)

    def work(number, workers):
        if number == 0:
            started.wait(60)
            raise KeyboardInterrupt
        try:
            return list(spread(step, int, range(100), workers))
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        spread_splits(work, [1] * 8, Workers(2), "", "")
    interrupted.set()
    assert ended.wait(60)
    assert 1 <= len(done) <= 2
