"""The deployed and Ray engines give the weights of the local one."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import fedids as api
from shared_models.federation.flower import QUIET_ENVIRONMENT
from shared_models.util.processes import child_process
from tests.deployments import namespace, wait_for
from tests.support import FEDIDS, READ_CSV, SHORT_REFIT, fedids, read_until, weights_of

SETTINGS = {"edges": 3, "gateways": 2, "rounds": 12, "local_epochs": 2, "device": "cpu"}
SETTINGS |= SHORT_REFIT | {"train": {"learning_rate": 1e-4}}  # which leaves the refit work to do
RAY_HEAD = "127.0.0.1:6379"


@pytest.fixture(scope="module")
def local(flows_csv, tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    run = api.simulate(data=flows_csv, out=out, **READ_CSV, **SETTINGS)
    # A discarded refit would leave no trace in the weights that the tests compare.
    assert run.config.refit.scope == "network" and run.metrics.finish.refit_kept
    return run.folder


def test_the_deployed_engine_stops_if_a_node_dies_and_resumes_to_the_same_weights(local, tmp_path):
    command = [*FEDIDS, "simulate", local / "config.yaml", "--engine=deployed", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        read_until(run.stderr, "Round 1/")
        nodes = psutil.Process(run.pid).children()
        assert sorted(node.cmdline()[-2] for node in nodes) == ["edge"] * 3 + ["gateway"] * 2
        next(node for node in nodes if node.cmdline()[-1].endswith("edge-2")).kill()
        assert "edge-2 ended with status -9" in run.stderr.read()
    assert run.returncode == 1
    assert not any(node.is_running() for node in nodes)
    done = fedids("simulate", "--out", tmp_path, "--resume")
    assert done.returncode == 0, done.stderr
    assert weights_of(tmp_path) == weights_of(local)


def run_on_two_ray_nodes(local, out, cache):
    """Loses the second node part of the way. Neither node can see the cached flows."""
    pytest.importorskip("ray")
    cache.mkdir()
    with ExitStack() as stack:
        inside = ["ip", "netns", "exec", stack.enter_context(namespace())]
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray")
        )  # short, for sockets
        environment = QUIET_ENVIRONMENT | {"RAY_TMPDIR": scratch, "FEDIDS_CACHE": str(cache)}
        blind = ["sh", "-c", 'mount -t tmpfs tmpfs "$FEDIDS_CACHE" && exec "$@"', "-"]
        node = [*inside, *blind, Path(sys.executable).with_name("ray"), "start", "--block"]
        node += ["--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=200000000"]
        nodes = []
        for role in (["--head", "--include-dashboard=false"], [f"--address={RAY_HEAD}"]):
            log = Path(scratch, f"{len(nodes)}.log")
            output = stack.enter_context(log.open("wb"))
            environment["PYTHONUNBUFFERED"] = "1"
            nodes.append(stack.enter_context(child_process([*node, *role], environment, output)))
            wait_for(lambda log=log: "Ray runtime started" in log.read_text())

        def workers(node):
            beneath = psutil.Process(node.pid).children(recursive=True)
            return [p for p in beneath if p.name().startswith("ray::_Worker")]

        command = [*inside, *FEDIDS, "simulate", local / "config.yaml", "--out", out]
        command += ["--engine=ray", "--set", f"ray_address={RAY_HEAD}"]
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
        ) as run:
            read_until(run.stderr, "Round 3/")
            assert [len(workers(node)) for node in nodes] == [1, 1]
            for process in psutil.Process(nodes[1].pid).children(recursive=True):
                process.kill()
            errors = run.stderr.read()
        assert run.returncode == 0, errors
        assert "a Ray worker was lost" in errors


def test_ray_survives_a_lost_node_with_no_shared_disk(local, tmp_path):
    run_on_two_ray_nodes(local, tmp_path / "run", tmp_path / "cache")
    assert weights_of(tmp_path / "run") == weights_of(local)


def test_ray_trains_nsl_kdd_to_the_weights_of_the_local_engine(real_data, tmp_path):
    data = real_data / "nsl-kdd" / "KDDTrain+.txt.gz"
    run = api.simulate(
        data=data, out=tmp_path / "local", edges=4, gateways=2, rounds=4, device="cpu"
    )
    run_on_two_ray_nodes(run.folder, tmp_path / "run", tmp_path / "cache")
    assert weights_of(tmp_path / "run") == weights_of(run.folder)


def test_a_ray_cluster_that_is_not_there_gets_one_line(local, tmp_path):
    pytest.importorskip("ray")
    with namespace() as host:
        command = ["ip", "netns", "exec", host, *FEDIDS, "simulate", local / "config.yaml"]
        command += ["--engine=ray", "--out", tmp_path / "run", "--set", f"ray_address={RAY_HEAD}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert f"cannot join the Ray cluster at {RAY_HEAD}" in done.stderr.splitlines()[-1]
    assert not (tmp_path / "run").exists()
