"""The detector against release 0.1.0: python -m benchmarks.detection_release IOT23_LOG --out DIR

Both score the same logs with the same model, in turns on one core. For files each has calibrated
the model in its own way. On a node, today's detector also learns a baseline from nothing.
"""

import argparse
import compileall
import os
import re
import shutil
import subprocess
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from benchmarks.detection import FEDIDS, peak_megabytes, write_log
from shared_models.util.processes import ONE_THREAD, free_ports

ROOT = Path(__file__).parents[1]
LOGS = {"usual": "IoT-23", "distinct": "no two flows alike", "forged": "forged sources"}


def prepare(given):
    import polars as pl

    import fedids
    from tests.release.archive import unpack_release

    out = given.out
    (out / "release").mkdir(parents=True)
    unpack_release(out / "release")
    fedids.simulate(data=given.log, features="portable", out=out / "run")
    write_log(given.log, out / "usual.log", given.flows)
    write_log(given.log, out / "distinct.log", given.flows, without_copies=True)
    forged = pl.format(
        "10.{}.{}.{}", *(pl.int_range(pl.len()).hash(seed) % 256 for seed in range(3))
    )
    write_log(given.log, out / "forged.log", given.flows, changes={"id.orig_h": forged})
    for side, code in (("release", out / "release"), ("today", ROOT)):
        for package in ("fedids", "edge_client", "shared_models"):
            compileall.compile_dir(code / package, quiet=1)
        model = shutil.copytree(out / "run" / "model", out / f"{side}-model")
        command = [*FEDIDS, "calibrate", model, "--benign", given.log, "--false-positive-rate=0.5%"]
        subprocess.run(command, cwd=code, check=True, capture_output=True)


def detector(code, *arguments):
    core = str(min(os.sched_getaffinity(0)))
    return subprocess.Popen(
        ["taskset", "-c", core, *FEDIDS, "detect", *map(str, arguments)],
        cwd=code,
        env=os.environ | ONE_THREAD,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def on_a_file(given, side, code, log):
    began = time.monotonic()
    with detector(code, given.out / f"{side}-model", log) as process:
        peak = peak_megabytes(process)
    return time.monotonic() - began, peak


def on_a_node(given, side, code, log):
    """Until it has scored the log."""
    shutil.rmtree(node := given.out / "node", ignore_errors=True)
    shutil.copytree(given.out / "run" / "model", node / "state" / "model")
    (node / "rules.yaml").write_text("rules: [{label: benign, hosts: 0.0.0.0/0}]")
    (node / "node.yaml").write_text(f"rules: {node / 'rules.yaml'}")
    address, scored, began = f"127.0.0.1:{free_ports(1)[0]}", 0, time.monotonic()
    with detector(code, node, log, "--follow", "--metrics", address) as process:
        while scored < given.flows - 100 and process.poll() is None:
            time.sleep(0.1)
            with suppress(OSError), urllib.request.urlopen(f"http://{address}/metrics") as page:
                scored = float(
                    re.search(rb"\nfedids_detector_flows_scored_total (\S+)", page.read())[1]
                )
        seconds = time.monotonic() - began
        process.terminate()
        return seconds, peak_megabytes(process)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=lambda text: Path(text).absolute())
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--flows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    if not given.out.exists():
        # In a process of its own, since a child's peak memory starts from its parent's size.
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:
            apart.submit(prepare, given).result()
    sides = {"today": ROOT, "release": given.out / "release"}
    print("| Input | Today | Release | Ratio |")
    for how, measure in (("A file", on_a_file), ("A node's log", on_a_node)):
        for name, title in LOGS.items():
            turns = [
                [measure(given, *side, given.out / f"{name}.log") for side in sides.items()]
                for _ in range(given.repeats)
            ]
            cells = [
                f"{given.flows / median(seconds):,.0f} flows/s, {max(peaks):.0f} MB"
                for seconds, peaks in (zip(*side, strict=True) for side in zip(*turns, strict=True))
            ]
            ratio = median(theirs[0] / ours[0] for ours, theirs in turns)
            print(f"| {how}: {title} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
