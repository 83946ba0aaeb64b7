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
class Measured:
    began: float
    """In seconds since 1970. All other times count from it."""
    seconds: float = 0
    megabytes: list[tuple[float, float]] = field(default_factory=list)
    """Times, each with the summed proportional set sizes, in which a shared page counts once."""
    lines: list[tuple[float, str]] = field(default_factory=list)
    was_stopped: bool = False

    @property
    def peak(self):
        return max((size for _, size in self.megabytes), default=0)

    @property
    def round_ends(self):
        """Of `fedids simulate`."""
        return [moment for moment, line in self.lines if line.startswith("Round ")]


def measure(command, *, limit=float("inf"), until=lambda measured: False, **options):
    """Stops the program after ``limit`` seconds, or once ``until`` is true."""
    measured = Measured(time.time())
    process = psutil.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )

    def listen():
        measured.lines.extend((time.time() - measured.began, line) for line in process.stdout)

    threading.Thread(target=listen, daemon=True).start()
    ended = threading.Event()

    def wait():
        process.wait()
        measured.seconds = time.time() - measured.began
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    family = {process}
    try:
        while not ended.wait(_SAMPLE_SECONDS if measured.megabytes else 0.1):
            size = 0
            with suppress(psutil.Error):
                family = {p for p in family if p.is_running()} | {*process.children(recursive=True)}
            for member in family:
                with suppress(psutil.Error):
                    size += member.memory_full_info().pss
            measured.megabytes.append((elapsed := time.time() - measured.began, size / 1e6))
            if elapsed > limit or until(measured):
                measured.was_stopped = True
                break
    finally:
        for member in family:
            with suppress(psutil.Error):
                member.kill()
    ended.wait()
    if process.returncode and not measured.was_stopped:
        raise RuntimeError("".join(line for _, line in measured.lines[-30:]))
    return measured
