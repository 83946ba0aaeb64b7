"""Measures the detector's speed and memory beside those of release 0.1.0.

    python -m benchmarks.detection_release IOT23_LOG --out runs/speed

Both take turns to score the same logs with the same model, on one core. For files, each has
calibrated the model beforehand. On a node, the current detector also learns its baseline.
"""

import argparse
import compileall
import os
import re
import shutil
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks.detection import peak_megabytes, run_in_new_process, write_log
from benchmarks.measuring import FEDIDS
from shared_models.util.processes import ONE_THREAD, free_ports

ROOT = Path(__file__).parents[1]
LOGS = {"usual": "IoT-23", "distinct": "no two flows alike", "forged": "forged sources"}


def prepare(args):
    import polars as pl

    import fedids
    from tests.release.archive import unpack_release

    out = args.out
    (out / "release").mkdir(parents=True)
    unpack_release(out / "release")
    fedids.simulate(data=args.log, features="portable", out=out / "run")
    write_log(args.log, out / "usual.log", args.flows)
    write_log(args.log, out / "distinct.log", args.flows, distinct=True)
    forged = pl.format(
        "10.{}.{}.{}", *(pl.int_range(pl.len()).hash(seed) % 256 for seed in range(3))
    )
    write_log(args.log, out / "forged.log", args.flows, changes={"id.orig_h": forged})
    for side, code in (("release", out / "release"), ("current", ROOT)):
        for package in ("fedids", "edge_client", "shared_models"):
            compileall.compile_dir(code / package, quiet=1)
        model = shutil.copytree(out / "run" / "model", out / f"{side}-model")
        command = [*FEDIDS, "calibrate", model, "--benign", args.log, "--false-positive-rate=0.5%"]
        subprocess.run(command, cwd=code, check=True, capture_output=True)


def start_detector(code, *arguments):
    core = str(min(os.sched_getaffinity(0)))
    return subprocess.Popen(
        ["taskset", "-c", core, *FEDIDS, "detect", *map(str, arguments)],
        cwd=code,
        env=os.environ | ONE_THREAD,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def time_file(args, side, code, log):
    start = time.monotonic()
    with start_detector(code, args.out / f"{side}-model", log) as process:
        peak = peak_megabytes(process)
    return time.monotonic() - start, peak


def time_node(args, side, code, log):
    """Follow the log on a fresh node. Return the seconds and peak megabytes to score all of it."""
    shutil.rmtree(node := args.out / "node", ignore_errors=True)
    shutil.copytree(args.out / "run" / "model", node / "state" / "model")
    (node / "rules.yaml").write_text("rules: [{label: benign, hosts: 0.0.0.0/0}]")
    (node / "node.yaml").write_text(f"rules: {node / 'rules.yaml'}")
    address, scored, start = f"127.0.0.1:{free_ports(1)[0]}", 0, time.monotonic()
    with start_detector(code, node, log, "--follow", "--metrics", address) as process:
        while scored < args.flows - 100 and process.poll() is None:
            time.sleep(0.1)
            with suppress(OSError), urllib.request.urlopen(f"http://{address}/metrics") as page:
                scored = float(
                    re.search(rb"\nfedids_detector_flows_scored_total (\S+)", page.read())[1]
                )
        seconds = time.monotonic() - start
        process.terminate()
        return seconds, peak_megabytes(process)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=lambda text: Path(text).absolute())
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--flows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if not args.out.exists():
        run_in_new_process(prepare, args)
    sides = {"current": ROOT, "release": args.out / "release"}
    print("| Input | Current code | Release 0.1.0 | Speed ratio |")
    for how, measure in (("A file", time_file), ("A node's log", time_node)):
        for name, title in LOGS.items():
            turns = [
                [measure(args, *side, args.out / f"{name}.log") for side in sides.items()]
                for _ in range(args.repeats)
            ]
            cells = [
                f"{args.flows / median(seconds):,.0f} flows/s, {max(peaks):.0f} MB"
                for seconds, peaks in (zip(*side, strict=True) for side in zip(*turns, strict=True))
            ]
            ratio = median(theirs[0] / ours[0] for ours, theirs in turns)
            print(f"| {how}: {title} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
