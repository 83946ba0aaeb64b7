import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.sensors import scan, write_zeek
from tests.support import link_installed

ROOT = Path(__file__).parents[3]
LISTED = (ROOT / "deploy" / "detector-requirements.txt").read_text().splitlines()[1:]


def test_the_list_is_a_part_of_the_plain_install():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(LISTED) < set(project["dependencies"])


def test_a_box_without_torch_and_flower_detects_and_calibrates(run, site_logs, tmp_path):
    (site := tmp_path / "site").mkdir()
    link_installed(LISTED, site)
    assert not {"torch", "flwr", "pandas"} & {path.name for path in site.iterdir()}

    def fedids(*arguments):
        environment = os.environ | {"PYTHONPATH": f"{site}:{ROOT}"}
        command = [sys.executable, "-S", "-m", "fedids", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    calibrated = fedids("calibrate", run, "--benign", site_logs[0], "--false-positive-rate", "1%")
    assert "Calibrated on 800 flows" in calibrated.stdout, calibrated.stderr
    detected = fedids("detect", run, write_zeek(tmp_path / "conn.log", scan(40)))
    assert json.loads(detected.stdout.splitlines()[0])["fedids"]["class"] == "Scan"
    refused = fedids("evaluate", run, "--data", site_logs[0])
    assert refused.returncode == 2
    expected = "fedids: this install has no (torch|flwr), which this command needs\n"
    assert re.fullmatch(expected, refused.stderr)


def test_onnx_runtime_is_loaded_with_its_telemetry_off():
    program = """
import os, sys
class Spy:
    def find_spec(self, name, *rest):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
            sys.exit()
sys.meta_path.insert(0, Spy())
import edge_client.detection.detector
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"1\n"
