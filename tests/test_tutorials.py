"""The tutorials' commands, as they are written today and in the release, in a shell."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from shared_models.util.processes import free_ports
from tests.release.archive import released_text

DEMO = "fedids demo --out runs/demo\n"


def todays_text(path):
    return (Path(__file__).parents[1] / path).read_text()


def blocks_of(tutorial, text_of):
    folder = "docs" if text_of is released_text else "docs/start"
    text = text_of(f"{folder}/{tutorial}-tutorial.md")
    return tuple(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))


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
def followed(tmp_path_factory):
    """Gives a tutorial's folder and what it printed. The same commands are run only once."""
    follow([DEMO], demo := tmp_path_factory.mktemp("demo"))

    @cache
    def outcome_of(blocks):
        folder = tmp_path_factory.mktemp("tutorial")
        if blocks[0] == DEMO:
            shutil.copytree(demo / "runs", folder / "runs")
            blocks = blocks[1:]
        return folder, follow(blocks, folder)

    return outcome_of


@pytest.mark.parametrize("text_of", [todays_text, released_text])
def test_the_researchers_tutorial(followed, text_of):
    folder, printed = followed(blocks_of("researcher", text_of))
    metrics = json.loads((folder / "runs/attacked/metrics.json").read_text())
    assert "centralised training" in printed
    assert f"{metrics['hostile_edges'][0]} stands out" in printed
    assert "would take about" in printed
    clean = pd.read_csv(folder / "runs/arms/results.csv").set_index("arm").accuracy
    assert metrics["test"]["accuracy"] > clean["three-tier"] - 0.05


def alerts_in(path):
    return list(map(json.loads, path.read_text().splitlines()))


def test_the_operators_tutorial(followed):
    folder, printed = followed(blocks_of("operator", todays_text))
    assert len(re.findall(r"site-\d +connected", printed)) == 3
    assert "its target is 10 alerts a day" in printed
    for site, day, signature in ((1, 7, "Unlike any benign traffic"), (2, 8, "Scan")):
        alerts = alerts_in(folder / f"site-{site}.alerts.json")
        scanner, hour = f"192.168.{site}.13", f"2026-01-0{day}T14"
        flagged = Counter()
        for alert in alerts:
            if (alert["src_ip"], alert["timestamp"][:13]) == (scanner, hour):
                flagged[alert["alert"]["signature"]] += alert["fedids"]["count"]
        assert flagged.total() > 120 and flagged[f"FEDIDS {signature}"] > 40  # of 150
    assert len(alerts_in(folder / "site-3.alerts.json")) <= 4 * 10


def test_the_released_operators_tutorial(followed):
    folder, printed = followed(blocks_of("operator", released_text))
    assert len(re.findall(r"site-\d +connected", printed)) == 3
    assert len({alert["fedids"]["class"] for alert in alerts_in(folder / "alerts.json")}) >= 3
