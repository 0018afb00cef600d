"""Commands on a real Dask scheduler with worker processes, on loopback."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hepmva
from tests.support.slurm import wait_until

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

FOLDS = {"folds": 3, "event_id": "event"}
TRAIN = ("train", "c.yaml", "-o", "out")


def create_cluster(worker_count, thread_count=1):
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=thread_count,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
        silence_logs=50,
    )


@pytest.fixture(scope="module")
def module_client():
    with create_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(module_client):
    module_client.wait_for_workers(2)
    return module_client


@pytest.fixture
def cluster_option(client):
    return "--cluster", client.scheduler.address


@pytest.fixture
def input_files(workspace):
    workspace.train("model", methods={"bdt": {"trees": 20}})
    for index in range(6):
        workspace.write_ntuple(
            f"in{index}.root", workspace.generate_events(0.2, 50 * index, first_id=10_000 * (index + 1))
        )


def get_task_counts(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_training_matches_local_results(workspace, client, cluster_option):
    workspace.write_ntuple("d.root", workspace.generate_events(0.3, first_id=5000))
    workspace.write_ntuple("b2.root", workspace.generate_events(-0.1, first_id=7000))
    workspace.train(
        "local",
        background={"files": "b*.root", "weight": "w", "sum_weights": "w"},
        more={"data": {"files": "d.root"}},
        variables=["x", "y", "Sum$(Jet_pt)"],
        cut="x > -2",
        methods=["likelihood", "knn", "kde", "fisher", "bdt", "mlp"],
        split=FOLDS,
    )
    baseline = get_task_counts(client)
    assert len(workspace.run_and_list_fits(*TRAIN, *cluster_option)) == 18
    assert sum(get_task_counts(client).values()) >= sum(baseline.values()) + 18
    assert workspace.read_outputs() == workspace.read_outputs("local")
    assert workspace.run_and_list_fits(*TRAIN, *cluster_option) == workspace.run_and_list_fits(*TRAIN) == []
    assert client.scheduler.address not in (workspace.directory / "out/config.yaml").read_text()


def test_network_on_object_lists_matches_local_results(workspace, cluster_option):
    pytest.importorskip("torch")
    objects = {"jets": {"features": ["Jet_pt", "Jet_eta"]}}
    workspace.train("local", objects=objects, methods={"attention": {"epochs": 3}}, split=FOLDS)
    workspace.run_command(*TRAIN, *cluster_option)
    assert workspace.read_outputs() == workspace.read_outputs("local")


def test_large_file_and_dataframe_match_local_results(workspace, client):
    rng = np.random.default_rng(0)
    workspace.write_ntuple("large.root", {name: rng.normal(0.3, 1, 1_200_000).astype(np.float32) for name in "xyw"})
    frame = pd.DataFrame({name: workspace.background[name] for name in "xy"})
    samples = {"signal": {"files": "large.root", "weight": "abs(w)", "cut": "w > 2"}, "background": frame}
    config = {"samples": samples, "variables": ["x", "y"], "methods": ["fisher"]}
    hepmva.train(config, "local")
    hepmva.train(config | {"cluster": client.scheduler.address}, "out")
    assert workspace.read_outputs() == workspace.read_outputs("local")


def test_events_are_scattered_once_per_worker(workspace, client, cluster_option):
    workspace.write_config(methods=["fisher", "qda"], split={"folds": 6, "event_id": "event"})
    baseline = len(client.get_events("all"))
    workspace.run_command(*TRAIN, *cluster_option)
    scattered = [event for _, event in client.get_events("all")[baseline:] if event["action"] == "scatter"]
    # For each of the two workers, at most the config for reading and the events.
    assert 2 <= len(scattered) <= 4
    assert set(client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log)).values()) == {0}


def test_tuning_matches_local_trials(workspace, client):
    pytest.importorskip("optuna")
    config = workspace.write_config(methods={"bdt": {"trees": 10}, "knn": None}, split=FOLDS, tune={"trials": 3})
    local = hepmva.tune(config, "local.yaml")
    on_cluster = hepmva.tune(config, "dask.yaml", cluster=client.scheduler.address)
    assert Path("local.yaml").read_text() == Path("dask.yaml").read_text()
    metrics = [[trial.figure for search in tuned.searches for trial in search.trials] for tuned in (local, on_cluster)]
    assert metrics[0] == metrics[1]
    assert len(json.loads(Path("dask.trials.json").read_text())["trials"]) == len(metrics[0]) > 12


@pytest.mark.parametrize("output", ["all.root", "each/"])
def test_applying_matches_local_scores(workspace, input_files, client, cluster_option, output):
    apply = ("apply", "model", "in*.root", "--keep", "event,Jet_pt", "-o")
    workspace.run_command(*apply, f"local/{output}")
    baseline = get_task_counts(client)
    written = workspace.run_command(*apply, f"out/{output}", *cluster_option).stdout.split()
    assert sum(get_task_counts(client).values()) == sum(baseline.values()) + 6
    assert sorted(map(str, (path for path in Path("out").rglob("*") if path.is_file()))) == written
    for path in written:
        assert workspace.read_tree(path).tolist() == workspace.read_tree(path.replace("out", "local", 1)).tolist()


def test_worker_warning_is_forwarded(workspace, input_files, client):
    with pytest.warns(hepmva.HepmvaWarning, match="trained on"):
        hepmva.apply("model", "s.root", "out/", cluster=client.scheduler.address)


def test_input_errors_match_local_errors(workspace, cluster_option):
    workspace.write_ntuple("b2.root", {"x": np.zeros(3)})
    workspace.write_ntuple("b3.root", workspace.background | {"w": np.full(600, np.nan)})
    (workspace.directory / "b4.root").write_text("not ROOT")
    for keys in (
        *({"background": {"files": ["b.root", f"b{n}.root"], "weight": "w"}} for n in (2, 3, 4)),
        {"methods": {"histogram": {"bins": 100}}},
    ):
        workspace.write_config(**keys)
        assert (
            workspace.run_invalid_command(*TRAIN, *cluster_option).partition("Error")[2]
            == workspace.run_invalid_command(*TRAIN).partition("Error")[2]
        )


def test_results_are_unchanged_after_worker_is_killed(workspace, client, cluster_option):
    directory = workspace.directory

    class KillOnce(distributed.WorkerPlugin):
        """Kills the first worker that starts a task after a fit was saved."""

        def transition(self, key, start, finish, **_):
            if finish == "executing" and any(directory.glob("out/.hepmva/tasks/*.fit")):
                with suppress(FileExistsError):
                    (directory / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

    workspace.train("local", methods=["fisher"], split=FOLDS | {"folds": 8})
    client.register_plugin(KillOnce(), name="kill")
    try:
        log = workspace.run_command(*TRAIN, *cluster_option).stderr
    finally:
        client.unregister_worker_plugin("kill")
    assert "Lost the worker" in log
    assert workspace.read_outputs() == workspace.read_outputs("local")


def test_worker_with_different_code_is_rejected(workspace, client, cluster_option):
    def set_package_directory(path):
        from hepmva.utils import fingerprints, package

        fingerprints.PACKAGE_DIRECTORY = path or package.PACKAGE_DIRECTORY
        fingerprints.get_code_fingerprint.cache_clear()

    client.run(set_package_directory, workspace.directory)
    try:
        assert (
            "different version of hepmva"
            in workspace.run_command("train", workspace.write_config(), *cluster_option, exit_code=1).stderr
        )
    finally:
        client.run(set_package_directory, None)


def test_late_multithreaded_worker_matches_local_results(workspace):
    workspace.train("local", methods=["bdt", "mlp", "fisher"], split=FOLDS)
    with create_cluster(0, thread_count=3) as cluster, ThreadPoolExecutor(1) as pool:

        def add_worker_after_client_connects():
            wait_until(lambda: any(name.startswith("Client") for name in list(cluster.scheduler.clients)))
            cluster.scale(1)

        pool.submit(add_worker_after_client_connects)
        workspace.run_command(*TRAIN, "--cluster", cluster.scheduler_address)
    assert workspace.read_outputs() == workspace.read_outputs("local")


def test_managed_local_cluster_matches_local_results(workspace):
    workspace.train("local", split=FOLDS)
    workspace.run_command(*TRAIN, "--cluster", 2)
    assert workspace.read_outputs() == workspace.read_outputs("local")


def test_workers_in_slurm_jobs_match_local_results(workspace, slurm):
    workspace.train("local", methods=["fisher", "bdt"], split=FOLDS)
    workspace.run_command(*TRAIN, "--set", "cluster={type: slurm, workers: 3, host: 127.0.0.1}")
    assert workspace.read_outputs() == workspace.read_outputs("local")
    # The third job was still pending, because the node has two cores.
    slurm.wait()
