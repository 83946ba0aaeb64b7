"""The process launcher that simulations and comparisons share."""

import subprocess
import sys
from concurrent.futures import wait

import psutil
import pytest

from shared_models.util.errors import RunError
from simulations.engines.pool import WorkerPool
from tests.deployments import wait_for

PROGRAM = """
import os, time
from simulations.engines.worker import run_workers

def handle(name, message):
    if name == "dying":
        os.kill(os.getpid(), 9)
    if name == "endless":
        time.sleep(600)
    return str(os.getpid()).encode()

run_workers(lambda setup, worker: handle, process_per_task={})
"""


@pytest.fixture
def start_pool(tmp_path, monkeypatch):
    def start(size, *, process_per_task):
        (tmp_path / "toy_worker.py").write_text(PROGRAM.format(process_per_task))
        monkeypatch.syspath_prepend(tmp_path)
        pool = WorkerPool("toy_worker", size)
        pool.start_tasks()
        return pool

    return start


@pytest.mark.parametrize(("process_per_task", "processes"), [(False, 1), (True, 4)])
def test_tasks_share_a_worker_or_get_a_process_each(start_pool, process_per_task, processes):
    with start_pool(1, process_per_task=process_per_task) as pool:
        replies = [pool.tasks.submit("quick", bytes) for _ in range(4)]
        assert len({reply.result(30) for reply in replies}) == processes


@pytest.mark.parametrize("process_per_task", [False, True])
def test_a_dead_process_fails_its_task_and_later_ones(start_pool, process_per_task):
    with start_pool(2, process_per_task=process_per_task) as pool:
        for name in ("dying", "quick"):
            with pytest.raises(RunError, match="died while it ran dying"):
                pool.tasks.submit(name, bytes).result(30)


def test_closing_ends_the_processes_of_running_tasks(start_pool):
    earlier = set(psutil.Process().children(recursive=True))

    def started():
        return set(psutil.Process().children(recursive=True)) - earlier

    with start_pool(2, process_per_task=True) as pool:
        replies = [pool.tasks.submit("endless", bytes) for _ in range(3)]
        wait_for(lambda: len(started()) == 4, 30)
        processes = started()
    assert not wait(replies, 30).not_done
    wait_for(lambda: not [p for p in processes if p.is_running() and p.status() != "zombie"], 20)


def test_the_pool_imports_neither_torch_nor_flower():
    check = "import sys, simulations.engines.pool; assert not {'torch', 'flwr'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
