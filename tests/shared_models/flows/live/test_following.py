import gzip
import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from shared_models.flows import limits
from shared_models.flows.live.following import Follower, Position
from shared_models.flows.live.names import Log

ROTATIONS = ("rename", "rename and write on", "pack", "archive", "copy and truncate")
STEPS = st.sampled_from(("line", "many lines", "half a line", "read", "restart", *ROTATIONS))


def drain(follower):
    return b"".join(chunk.lines for chunk in iter(follower.read, None))


class Sensor:
    """Its files' times rise as they would if steps were seconds apart."""

    def __init__(self, root):
        self.log, self.written, self._half = root / "current" / "conn.log", b"", b""
        self.log.parent.mkdir()
        self.log.touch()
        self._rotations, self._time = 0, self.log.stat().st_mtime

    def write(self, lines, path=None, *, half=False):
        text = b"".join(b"flow %d.%d\n" % (len(self.written), at) for at in range(lines))
        self.written += text
        text, self._half = (self._half + text[:-3], text[-3:]) if half else (self._half + text, b"")
        with (path or self.log).open("ab") as file:
            file.write(text)
        self._touch(path or self.log)

    def rotate(self, how, between):
        self._rotations += 1
        old = self.log.with_name(f"conn.log.{self._rotations}")
        if how == "copy and truncate":
            shutil.copy(self.log, old)
            self._touch(old)
            os.truncate(self.log, 0)
            return
        self.write(0)
        self.log.rename(old)
        self.log.touch()
        if how == "rename and write on":
            between()
            self.write(2, old)
        elif how != "rename":
            packed = old.with_name(f"{old.name}.gz")
            if how == "archive":
                packed = self.log.parents[1] / "2026-01-05" / f"conn.0{self._rotations}:00.log.gz"
                packed.parent.mkdir(exist_ok=True)
            packed.write_bytes(gzip.compress(old.read_bytes()))
            old.unlink()
            self._touch(packed)
            self._touch(packed.parent)

    def _touch(self, path):
        self._time += 5
        os.utime(path, (self._time, self._time))


@settings(max_examples=400)
@given(st.lists(STEPS, max_size=14))
def test_every_line_is_given_once_and_in_order(steps):
    with tempfile.TemporaryDirectory() as folder:
        sensor, found = Sensor(Path(folder)), []
        follower = Follower(Log(sensor.log))
        for step in steps:
            if step == "read":
                found.append(drain(follower))
            elif step == "restart":
                stored = follower.position.model_dump_json()
                follower.close()
                follower = Follower(Log(sensor.log), Position.model_validate_json(stored))
            elif step in ROTATIONS:
                sensor.rotate(step, lambda: found.append(drain(follower)))  # noqa: B023
            else:
                sensor.write(200 if step == "many lines" else 1, half=step == "half a line")
        sensor.write(1)
        assert b"".join([*found, drain(follower)]) == sensor.written
        assert follower.backlog() == 0
        follower.close()


def test_files_rotated_before_the_first_start_are_left_alone(tmp_path):
    (tmp_path / "conn.log.1").write_text("old\n")
    (log := tmp_path / "conn.log").write_text("new\n")
    follower = Follower(Log(log))
    assert (follower.backlog(), drain(follower)) == (4, b"new\n")
    log.rename(tmp_path / "conn.log.2")
    (tmp_path / "conn-summary.log").write_text("another log\n")
    log.write_text("newer\n")
    assert drain(follower) == b"newer\n"


def test_a_log_that_is_rewritten_past_its_old_size_is_read_from_the_top(tmp_path):
    (log := tmp_path / "eve.json").write_text("first\n")
    follower = Follower(Log(log))
    drain(follower)
    log.write_text("a longer second\n")
    assert drain(follower) == b"a longer second\n"


def test_an_endless_line_and_a_hole_of_zeros_cost_no_other_line(tmp_path):
    endless = b"x" * 5 * limits.MAX_LINE_BYTES
    (log := tmp_path / "eve.json").write_bytes(
        bytes(len(endless)) + b"one\n" + endless + b"\ntwo\n"
    )
    lines = drain(Follower(Log(log))).splitlines()
    assert (lines[0], lines[-1]) == (b"one", b"two")
    assert max(map(len, lines)) <= 2 * limits.MAX_LINE_BYTES


def test_lines_that_come_late_to_a_rotated_file_are_read(tmp_path):
    (log := tmp_path / "eve.json").write_text("one\n")
    follower = Follower(Log(log))
    with log.open("a") as second_writer:
        log.rename(tmp_path / "eve.json.1")
        log.write_text("two\n")
        assert drain(follower) == b"one\ntwo\n"
        second_writer.write("late\n")
    assert drain(follower) == b"late\n"
    log.rename(tmp_path / "eve.json.2")
    log.write_text("three\n")
    assert drain(follower) == b"three\n"
