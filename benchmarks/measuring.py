"""Runs a program, and measures its time and the memory of all its processes."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

FEDIDS = (sys.executable, "-m", "fedids")
_SAMPLE_SECONDS = 0.5


@dataclass
class Measurement:
    start: float
    """The Unix time at which the program started. All other times are seconds since then."""
    seconds: float = 0
    megabytes: list[tuple[float, float]] = field(default_factory=list)
    """Samples of the time and of the summed proportional set sizes of all processes."""
    lines: list[tuple[float, str]] = field(default_factory=list)
    was_stopped: bool = False

    @property
    def peak(self):
        return max((size for _, size in self.megabytes), default=0)

    @property
    def round_ends(self):
        """The times at which `fedids simulate` printed the end of a round."""
        return [moment for moment, line in self.lines if line.startswith("Round ")]


def measure(command, *, limit=float("inf"), until=lambda measurement: False, **options):
    """Run a command to its end, for ``limit`` seconds, or until ``until`` returns true."""
    measurement = Measurement(time.time())
    process = psutil.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )

    def read_output():
        measurement.lines.extend((time.time() - measurement.start, line) for line in process.stdout)

    threading.Thread(target=read_output, daemon=True).start()
    ended = threading.Event()

    def wait():
        process.wait()
        measurement.seconds = time.time() - measurement.start
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    processes = {process}
    try:
        while not ended.wait(_SAMPLE_SECONDS if measurement.megabytes else 0.1):
            size = 0
            with suppress(psutil.Error):
                processes = {p for p in processes if p.is_running()} | {
                    *process.children(recursive=True)
                }
            for member in processes:
                with suppress(psutil.Error):
                    size += member.memory_full_info().pss
            measurement.megabytes.append((elapsed := time.time() - measurement.start, size / 1e6))
            if elapsed > limit or until(measurement):
                measurement.was_stopped = True
                break
    finally:
        for member in processes:
            with suppress(psutil.Error):
                member.kill()
    ended.wait()
    if process.returncode and not measurement.was_stopped:
        raise RuntimeError("".join(line for _, line in measurement.lines[-30:]))
    return measurement
