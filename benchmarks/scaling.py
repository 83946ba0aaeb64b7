"""Measures how time and memory grow with edges, rows, rounds and runs, for `training_speed.py`."""

import json
import subprocess
import sys
import tempfile
import timeit
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.measuring import FEDIDS, measure

MANY_RUNS = """
import sys, tempfile, psutil, fedids
for _ in range(30):
    with tempfile.TemporaryDirectory() as out:
        fedids.simulate(data=sys.argv[1], out=out, max_rows=2000, rounds=1, local_epochs=1)
    print(psutil.Process().memory_info().rss / 1e6)
"""


def simulate(data, folder, *flags):
    with tempfile.TemporaryDirectory(dir=folder) as out:
        usual = ("--data", data, "--out", out, "--local-epochs=1", "--device=cpu")
        return measure([*FEDIDS, "simulate", *usual, *flags])


def round_seconds(run):
    return median(later - earlier for earlier, later in pairwise(run.round_ends))


def ratio_row(title, small, large):
    return [title, f"{large / small:.1f} times as long"]


def rows_for_edges(data, folder):
    def on_edges(edges, gateways, *flags):
        sizes = (f"--edges={edges}", f"--gateways={gateways}")
        return simulate(data, folder, "--partition=iid", "--rounds=3", *sizes, *flags)

    few, some, many = on_edges(12, 3), on_edges(100, 20), on_edges(1000, 20)
    yield ["Peak memory with 1,000 edges under 20 gateways", f"{many.peak:,.0f} MB"]
    with_ann = on_edges(12, 3, "--model=ann"), on_edges(1000, 20, "--model=ann")
    for model, (small, large) in (("STWGA", (few, many)), ("`ann`", with_ann)):
        overhead = 1000 * (round_seconds(large) - round_seconds(small)) / (1000 - 12)
        yield [f"Overhead with 1,000 edges, {model}", f"{overhead:.1f} ms for each edge and round"]
    yield ratio_row("A whole run with 1,000 edges rather than 100", some.seconds, many.seconds)


def rows_for_flows_and_rounds(data, folder):
    small, large = (
        round_seconds(simulate(data, folder, "--partition=iid", "--rounds=3", f"--max-rows={n}"))
        for n in (12_500, 125_000)
    )
    yield ratio_row("A round on 125,000 rows rather than 12,500", small, large)
    long = simulate(data, folder, "--max-rows=2000", "--rounds=101")
    ends = long.round_ends
    yield ratio_row("100 rounds rather than 10", ends[10] - ends[0], ends[100] - ends[0])
    early, late = (min(long.megabytes, key=lambda s: abs(s[0] - ends[n]))[1] for n in (10, 95))
    yield ["Memory after 10 and 95 rounds", f"{early:.0f} and {late:.0f} MB"]


def rows_for_runs(data):
    output = subprocess.check_output([sys.executable, "-c", MANY_RUNS, data])
    sizes = list(map(float, output.split()))
    yield [
        "Memory after 2, 10, 20 and 30 runs in one process",
        f"{sizes[1]:.0f}, {sizes[9]:.0f}, {sizes[19]:.0f} and {sizes[29]:.0f} MB",
    ]


def rows_for_start_up(data, folder):
    seconds = median(
        timeit.repeat(lambda: subprocess.check_output([*FEDIDS, "--help"]), number=1, repeat=9)
    )
    yield ["`fedids --help`", f"{seconds:.2f} s"]
    with tempfile.TemporaryDirectory(dir=folder) as out:
        flags = ("--data", data, "--out", out, "--rounds=2")
        run = measure([*FEDIDS, "simulate", *flags], until=lambda run: run.round_ends)
        first = json.loads(Path(out, "history.jsonl").read_text().splitlines()[0])
    start = run.round_ends[0] - first["seconds"]
    yield ["Time until the first round starts, with cached data", f"{start:.1f} s"]


def scaling_rows(data, folder):
    yield from rows_for_edges(data, folder)
    yield from rows_for_flows_and_rounds(data, folder)
    yield from rows_for_runs(data)
    yield from rows_for_start_up(data, folder)
