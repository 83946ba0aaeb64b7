"""The tutorials' commands, as they are written, in a shell."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from shared_models.processes import free_ports

DOCS = Path(__file__).parents[1] / "docs"


def blocks_of(tutorial):
    return re.findall(r"```sh\n(.*?)```", (DOCS / f"{tutorial}-tutorial.md").read_text(), re.DOTALL)


def follow(blocks, folder):
    script = "".join(blocks)
    for usual, free in zip((7443, 7444), free_ports(2), strict=True):
        script = script.replace(f":{usual}", f":{free}")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (folder / "printed").open("w") as log:
        options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
        shell = subprocess.Popen(["bash", "-ec", script], start_new_session=True, **options)
    try:
        assert shell.wait(300) == 0, (folder / "printed").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "printed").read_text()


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    assert blocks_of("researcher")[0] == blocks_of("operator")[0]
    follow(blocks_of("operator")[:1], folder := tmp_path_factory.mktemp("tutorial"))
    return folder


def test_the_researchers_tutorial(after_the_demo):
    printed = follow(blocks_of("researcher")[1:], after_the_demo)
    metrics = json.loads((after_the_demo / "runs/attacked/metrics.json").read_text())
    assert "centralised training" in printed
    assert f"{metrics['hostile_edges'][0]} stands out" in printed
    assert "would take about" in printed
    clean = pd.read_csv(after_the_demo / "runs/arms/results.csv").set_index("arm").accuracy
    assert metrics["test"]["accuracy"] > clean["three-tier"] - 0.05


def test_the_operators_tutorial(after_the_demo):
    printed = follow(blocks_of("operator")[1:], after_the_demo)
    assert len(re.findall(r"site-\d +connected", printed)) == 3
    alerts = list(map(json.loads, (after_the_demo / "alerts.json").read_text().splitlines()))
    assert len({alert["fedids"]["class"] for alert in alerts}) >= 3
