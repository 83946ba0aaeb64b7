"""Measures the detector's speed and memory on one core, beside pandas and PyTorch.

    python -m benchmarks.detection IOT23_LOG --out runs/detector

STWGA and OGG are trained on the labelled Zeek log, with portable features. The log's flows are then
repeated, without labels and with advancing timestamps, until there are enough. The detector scores
identical flows only once, so a second log gives each flow a random duration.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.measuring import FEDIDS
from shared_models.util.processes import ONE_THREAD

PEER = (sys.executable, "-m", "benchmarks.detection_peer")


def write_log(source, path, flows, *, distinct=False, labelled=False, changes=None):
    """Write a Zeek log of ``flows`` flows by repeating ``source``. ``changes`` replaces columns."""
    import numpy as np
    import polars as pl

    from edge_client.ingest.formats.containers import find_files, members_of
    from edge_client.ingest.formats.opening import open_source
    from edge_client.ingest.formats.source import Repairs, WantedColumns

    [member] = members_of(*find_files([source]))
    batches = open_source(member).batches(member, WantedColumns(frozenset({"ts"})), Repairs())
    rows = pl.concat(batch.cells for batch in batches)
    rows = rows if labelled else rows.drop("label", "detailed-label")
    span = rows["ts"].max() - rows["ts"].min()
    with path.open("wb") as file:
        file.write(b"#separator \\x09\n#fields\t" + "\t".join(rows.columns).encode() + b"\n")
        for turn, first in enumerate(range(0, flows, len(rows))):
            part = rows.gather_every(len(rows) // flows) if labelled and flows < len(rows) else rows
            part = part.head(flows - first).with_columns(pl.col("ts") + turn * span)
            if distinct:
                part = part.with_columns(
                    duration=np.random.default_rng(turn).exponential(9, len(part))
                )
            part.with_columns(**changes or {}).write_csv(
                file, separator="\t", include_header=False, null_value="-", float_precision=6
            )
    return path


def run_on_one_core(*command):
    """Run a detector. Return its seconds, its peak megabytes and the number of flows flagged."""
    core = str(min(os.sched_getaffinity(0)))
    start = time.monotonic()
    with subprocess.Popen(
        ["taskset", "-c", core, *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | ONE_THREAD,
    ) as process:
        flagged = sum(json.loads(line)["fedids"]["count"] for line in process.stdout)
        peak = peak_megabytes(process)
    return time.monotonic() - start, peak, flagged


def peak_megabytes(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return usage.ru_maxrss * 1024e-6


def latency(run):
    """Return the milliseconds that ONNX Runtime and eager PyTorch take for one flow or window."""
    import numpy as np
    import torch

    from benchmarks.detection_peer import eager_network
    from shared_models.flows.encoder import Encoded
    from shared_models.model.folder import Model
    from shared_models.model.onnx_session import OnnxSession

    model = Model.load(run)
    encoder, settings = model.spec.encoder, model.spec.settings
    length = settings.window.flows if settings.model == "ogg" else 1
    numeric = np.random.default_rng(0).standard_normal((length, len(encoder.numeric)), np.float32)
    flows = Encoded(numeric, np.ones((length, len(encoder.categorical)), np.int64))
    exported, eager = OnnxSession(model.onnx), eager_network(model)
    positions, tensors = np.arange(length)[None], [torch.from_numpy(part[None]) for part in flows]
    with torch.inference_mode():
        return [
            1000 * statistics.median(timeit.repeat(call, number=1, repeat=500))
            for call in (lambda: exported(flows, positions), lambda: eager(*tensors))
        ]


def quiet_link_delays(run, log, folder):
    """Append single lines to a followed log, and return the seconds until each one's event."""
    lines, live = log.read_bytes().splitlines(keepends=True), folder / f"live-{time.time_ns()}.log"
    command = [*FEDIDS, "detect", run, live, "--follow", "--all", "--state", folder / "state"]
    delays = []
    with (
        live.open("wb", 0) as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
    ):
        for line in [b"".join(lines[:3]), *lines[3:13]]:
            start = time.monotonic()
            file.write(line)
            process.stdout.readline()
            delays.append(time.monotonic() - start)
            time.sleep(0.13)
        process.terminate()
    return delays[1:]


def run_in_new_process(function, *arguments):
    """Keep this process small, since a child's peak memory starts from its parent's size."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


def prepare(args):
    import fedids

    for name, rounds in (("stwga", 10), ("ogg", 2)):
        if not (args.out / name).exists():
            fedids.simulate(
                data=args.log, features="portable", model=name, rounds=rounds, out=args.out / name
            )
    for flows in (100, args.flows, args.long_flows):
        write_log(args.log, args.out / f"{flows}.log", flows)
    write_log(args.log, args.out / "distinct.log", args.flows, distinct=True)
    # Compile the source as pip would, so that start-up times leave that out.
    for package in ("fedids", "edge_client", "shared_models"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--flows", type=int, default=500_000)
    parser.add_argument("--long-flows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    run_in_new_process(prepare, args)
    run = args.out / "stwga"
    tiny, usual, long = (args.out / f"{n}.log" for n in (100, args.flows, args.long_flows))

    for log in (usual, args.out / "distinct.log"):
        turns = [
            (run_on_one_core(*FEDIDS, "detect", run, log), run_on_one_core(*PEER, run, log))
            for _ in range(args.repeats)
        ]
        ours, theirs = (sorted(side)[len(side) // 2] for side in zip(*turns, strict=True))
        print(f"{log.name}: {theirs[0] / ours[0]:.2f}x")
        for name, (seconds, peak, flagged) in (("fedids", ours), ("pandas and PyTorch", theirs)):
            print(
                f"  {name}: {args.flows / seconds:,.0f} flows/s, {peak:.0f} MB, {flagged} flagged"
            )
    seconds, peak, _ = run_on_one_core(*FEDIDS, "detect", run, long)
    print(f"{args.long_flows:,} flows: {args.long_flows / seconds:,.0f} flows/s, {peak:.0f} MB")
    seconds = run_on_one_core(*FEDIDS, "detect", args.out / "ogg", usual)[0]
    print(f"OGG: {args.flows / seconds:,.0f} flows/s")
    starts = [run_on_one_core(*FEDIDS, "detect", run, tiny)[0] for _ in range(7)]
    print(f"start to end on 100 flows: {statistics.median(starts):.2f} s")
    print(f"longest delay on a quiet link: {max(quiet_link_delays(run, tiny, args.out)):.2f} s")
    for name, what in (("stwga", "one flow"), ("ogg", "one window")):
        ours, eager = latency(args.out / name)
        print(f"{name}, {what}: {ours:.3f} ms against {eager:.3f} ms, {eager / ours:.1f}x")


if __name__ == "__main__":
    main()
