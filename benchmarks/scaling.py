"""How time and memory grow with rows, edges, rounds and runs, and how soon a run starts."""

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
import gc, sys, tempfile, psutil, fedids
for _ in range(30):
    with tempfile.TemporaryDirectory() as out:
        fedids.simulate(data=sys.argv[1], out=out, max_rows=2000, rounds=1, local_epochs=1)
    print(psutil.Process().memory_info().rss / 1e6)
"""


def verdict(is_met):
    return "met" if is_met else "**missed**"


def rows(data, folder):
    def simulate(*flags, **options):
        with tempfile.TemporaryDirectory(dir=folder) as out:
            usual = ("--data", data, "--out", out, "--local-epochs=1", "--device=cpu")
            return measure([*FEDIDS, "simulate", *usual, *flags], **options)

    def round_seconds(run):
        return median(later - earlier for earlier, later in pairwise(run.round_ends))

    def tenfold(what, small, large):
        ratio = large / small
        return [
            f"Ten times the {what}",
            f"{ratio:.1f} times the time",
            f"11: {verdict(ratio <= 11)}",
        ]

    def on_edges(edges, gateways, *flags):
        return simulate(
            "--partition=iid", "--rounds=3", f"--edges={edges}", f"--gateways={gateways}", *flags
        )

    few, some, many = on_edges(12, 3), on_edges(100, 20), on_edges(1000, 20)
    title = "1,000 edges under 20 gateways"
    yield [f"{title}: memory", f"{many.peak:,.0f} MB", f"2 GB: {verdict(many.peak < 2000)}"]
    lightest = on_edges(12, 3, "--model=ann"), on_edges(1000, 20, "--model=ann")
    for what, pair in ((f"{title}: overhead", (few, many)), ("The same with `ann`", lightest)):
        overhead = 1000 * (round_seconds(pair[1]) - round_seconds(pair[0])) / (1000 - 12)
        yield [what, f"{overhead:.1f} ms an edge and round", f"2 ms: {verdict(overhead < 2)}"]
    yield tenfold("edges (100 to 1,000), whole run", some.seconds, many.seconds)
    small, large = (
        simulate("--partition=iid", "--rounds=3", f"--max-rows={n}") for n in (12_500, 125_000)
    )
    yield tenfold("rows (12,500 to 125,000), a round", round_seconds(small), round_seconds(large))
    long = simulate("--max-rows=2000", "--rounds=101")
    ends = long.round_ends
    yield tenfold("rounds (10 to 100)", ends[10] - ends[0], ends[100] - ends[0])
    early, late = (min(long.megabytes, key=lambda s: abs(s[0] - ends[n]))[1] for n in (10, 95))
    yield [
        "Memory after 10 and 95 rounds",
        f"{early:.0f} and {late:.0f} MB",
        f"Flat: {verdict(late < 1.05 * early)}",
    ]
    sizes = list(
        map(float, subprocess.check_output([sys.executable, "-c", MANY_RUNS, data]).split())
    )
    yield [
        "Memory after 2, 10, 20 and 30 runs in one process",
        f"{sizes[1]:.0f}, {sizes[9]:.0f}, {sizes[19]:.0f} and {sizes[29]:.0f} MB",
        f"Within 5% from 2 to 10: {verdict(sizes[9] < 1.05 * sizes[1])}",
    ]
    seconds = median(
        timeit.repeat(lambda: subprocess.check_output([*FEDIDS, "--help"]), number=1, repeat=9)
    )
    yield ["`fedids --help`", f"{seconds:.2f} s", f"0.3 s: {verdict(seconds < 0.3)}"]
    with tempfile.TemporaryDirectory(dir=folder) as out:
        # The history has each round's own length, and so its start.
        flags = ("--data", data, "--out", out, "--rounds=2")
        run = measure([*FEDIDS, "simulate", *flags], until=lambda run: run.round_ends)
        first = json.loads(Path(out, "history.jsonl").read_text().splitlines()[0])
    start = run.round_ends[0] - first["seconds"]
    yield ["First round under way, from the cache", f"{start:.1f} s", f"4 s: {verdict(start < 4)}"]
