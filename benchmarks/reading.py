"""Times reading and encoding CICIDS2017 rows, beside pandas and scikit-learn.

    python -m benchmarks.reading MachineLearningCVE/Friday.csv [--rows N] [--large-rows N]

Rows are drawn at random from the given file until there are enough. Both sides replace NaN and
infinities, take the signed logarithm and standardise, in float32. Every timing runs in a
fresh process, after its imports, on a file that the operating system has cached.
"""

import argparse
import gzip
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

BATCH_ROWS = 4_096
CORES = len(os.sched_getaffinity(0))
Work = Callable[[], int]
"""Encodes a file, and returns the number of rows."""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    private_gigabytes: float


def with_pandas(path: Path) -> Work:
    import pandas as pd
    from sklearn.preprocessing import LabelEncoder, StandardScaler

    def work() -> int:
        frame = pd.read_csv(path, encoding_errors="replace", skipinitialspace=True)
        LabelEncoder().fit_transform(frame.pop("Label"))
        values = np.nan_to_num(frame.to_numpy(np.float32), posinf=0, neginf=0, copy=False)
        np.copysign(np.log1p(np.abs(values)), values, out=values)
        return len(StandardScaler(copy=False).fit_transform(values))

    return work


def with_fedids(path: Path) -> Work:
    """Work as a run does: an edge on each core surveys its rows, then encodes them in batches."""
    import edge_client.ingest.building  # noqa: F401 (keeps a lazy import out of the timing)
    from edge_client.ingest.reading import read_flows
    from shared_models.config.settings import EncodingSettings
    from shared_models.flows.encoder import Encoder
    from shared_models.flows.selection import Selection
    from shared_models.flows.survey import Survey

    def work() -> int:
        table = read_flows([path])
        edges = [Selection(table, rows) for rows in np.array_split(np.arange(len(table)), CORES)]
        with ThreadPoolExecutor(CORES) as threads:
            survey = Survey.total(list(threads.map(Survey.of, edges, map(str, range(CORES)))))
            encoder = Encoder.from_survey(survey, EncodingSettings())
            return sum(threads.map(encode_all, [encoder] * CORES, edges))

    def encode_all(encoder: Encoder, flows: Selection) -> int:
        encode = encoder.bind(flows)
        return sum(
            len(encode(np.arange(start, min(start + BATCH_ROWS, len(flows)))).numeric)
            for start in range(0, len(flows), BATCH_ROWS)
        )

    return work


ARMS = {"pandas": with_pandas, "fedids": with_fedids}


def write_rows(sample: Path, path: Path, count: int) -> None:
    content = sample.read_bytes()
    header, *rows = (gzip.decompress(content) if sample.suffix == ".gz" else content).splitlines()
    generator = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(header + b"\n")
        for start in range(0, count, BATCH_ROWS):
            drawn = generator.integers(len(rows), size=min(BATCH_ROWS, count - start))
            file.write(b"".join(rows[row] + b"\n" for row in drawn))
        file.flush()
        os.fsync(file.fileno())


def measure(arm: str, path: Path, rows: int, cache: Path) -> Run:
    """Run one side in a fresh process. Private memory is the resident pages that no file backs."""
    command = [sys.executable, "-m", __spec__.name, str(path), "--arm", arm]
    environment = os.environ | {"FEDIDS_CACHE": str(cache)}
    child = psutil.Popen(command, env=environment, stdout=subprocess.PIPE)
    peak = 0
    while child.poll() is None:
        memory = child.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    if child.returncode:
        sys.exit(f"the {arm} arm failed")
    result = json.loads(child.communicate()[0])
    if result["rows"] != rows:
        sys.exit(f"the {arm} arm encoded {result['rows']:,} of {rows:,} rows")
    return Run(result["seconds"], result["cpu_seconds"], peak / 1e9)


def report(name: str, runs: list[Run]) -> float:
    seconds, cpu_seconds, peaks = zip(*runs, strict=True)
    median = statistics.median(seconds)
    print(
        f"{name:26}{median:6.2f} s ({min(seconds):.2f}-{max(seconds):.2f}), "
        f"{statistics.median(cpu_seconds):.2f} s of CPU, {max(peaks):.2f} GB private"
    )
    return median


def compare(sample: Path, rows: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "flows.csv"
        write_rows(sample, path, rows)
        print(f"{rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB, median of {repeats}")
        # The arms take turns, so that a busy moment does not fall on one alone.
        turns = [
            [
                measure(arm, path, rows, Path(scratch) / f"cache-{turn}")
                for arm in ("pandas", "fedids", "fedids")
            ]
            for turn in range(repeats)
        ]
    names = ("pandas and scikit-learn", "fedids", "fedids from the cache")
    theirs, ours, _ = (report(name, [t[at] for t in turns]) for at, name in enumerate(names))
    print(f"fedids is {theirs / ours:.2f}x as fast")


def time_large_file(sample: Path, rows: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "flows.csv"
        write_rows(sample, path, rows)
        report(f"fedids, {rows:,} rows", [measure("fedids", path, rows, Path(scratch) / "cache")])


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the reading of CICIDS2017 rows, on Linux.")
    parser.add_argument("sample", type=Path, help="a CICIDS2017 file of 79 columns, or its .gz")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--large-rows", type=int, default=10_000_000, help="0 skips the large file")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--arm", choices=ARMS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.arm:
        work = ARMS[args.arm](args.sample)
        start, cpu_start = time.perf_counter(), time.process_time()
        rows = work()
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(json.dumps({"rows": rows, "seconds": seconds, "cpu_seconds": cpu_seconds}))
        return
    print(f"{platform.machine()}, {CORES} cores, Python {platform.python_version()}")
    compare(args.sample, args.rows, args.repeats)
    if args.large_rows:
        time_large_file(args.sample, args.large_rows)


if __name__ == "__main__":
    main()
