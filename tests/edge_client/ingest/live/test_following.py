import gzip
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_client.ingest import limits
from edge_client.ingest.formats.lines import TOO_LONG
from edge_client.ingest.live.bookmark import Bookmark, bookmark_file
from edge_client.ingest.live.cursor import LogPosition
from edge_client.ingest.live.following import Follower
from edge_client.ingest.live.log_file import short_hash
from edge_client.ingest.live.names import Log, logs_at
from shared_models.util.errors import InputError
from shared_models.util.logs import DATA_LOSS
from tests.sensors import append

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


@settings(max_examples=200)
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
                follower = Follower(Log(sensor.log), LogPosition.model_validate_json(stored))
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
    for name in ("conn-summary.log", "conn-2.log"):
        (tmp_path / name).write_text("another log\n")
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
    assert lines == [b"one", TOO_LONG, b"two"]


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


def restarted(follower, log):
    stored = follower.position.model_dump_json()
    follower.close()
    return Follower(log, LogPosition.model_validate_json(stored))


def numbered(name, count):
    return "".join(f"{name} {at}\n" for at in range(count))


def losses(caplog):
    return [record.getMessage() for record in caplog.records if record.name == DATA_LOSS.name]


@pytest.mark.parametrize("packer", [None, "gzip", "bzip2", "xz", "zstd --rm", "lz4 -m --rm"])
def test_lines_that_reach_an_old_file_while_it_is_down_are_read(tmp_path, packer, caplog):
    if packer and not shutil.which(packer.split()[0]):
        pytest.skip(f"needs {packer}")
    log, old, newer = (tmp_path / f"conn.log{end}" for end in ("", ".2", ".1"))
    log.write_text(numbered("first", 70_000))
    follower = Follower(Log(log))
    drain(follower)
    log.rename(old)
    log.write_text("second\n")
    assert drain(follower) == b"second\n"
    follower.close()
    append(old, late := numbered("late", 100))
    append(log, "unread\n")
    log.rename(newer)
    log.write_text("third\n")
    if packer:
        subprocess.run([*packer.split(), "-q", "-1", old, newer], check=True)
    follower = restarted(follower, Log(log))
    assert drain(follower).decode() == late + "unread\nthird\n"
    with closing(restarted(follower, Log(log))) as follower:
        assert (drain(follower), losses(caplog)) == (b"", [])


@pytest.mark.parametrize("fate", ["deleted", "cut short", "packed otherwise"])
def test_lines_that_are_really_lost_are_reported_once(tmp_path, fate, caplog):
    (log := tmp_path / "conn.log").write_text(numbered("read", 5))
    follower = Follower(Log(log))
    drain(follower)
    follower.close()
    text = (numbered("read", 5) + numbered("unread", 400_000)).encode()
    if fate == "cut short":
        (tmp_path / "conn.log.1.gz").write_bytes(gzip.compress(text, 1)[:-200_000])
    elif fate == "packed otherwise":
        (tmp_path / "conn.log.1.lzo").write_bytes(b"\x89LZO\0\r\n\x1a\n" * 9)
    log.write_text("new\n")
    follower = restarted(follower, Log(log))
    found = drain(follower)
    assert found.endswith(b"new\n")
    assert text[35:].startswith(found[:-4])
    assert (len(found) > 4) == (fate == "cut short")
    with closing(restarted(follower, Log(log))) as follower:
        assert drain(follower) == b""
    [loss] = losses(caplog)
    assert "after line" in loss


def test_a_file_that_logrotate_numbers_before_its_extension_is_read_once(tmp_path):
    (log := tmp_path / "eve.json").write_text("turn 0\n")
    follower, found = Follower(Log(log)), b""
    for turn in range(1, 5):
        found += drain(follower)
        for number in reversed(range(1, turn)):
            (tmp_path / f"eve.{number}.json").rename(tmp_path / f"eve.{number + 1}.json")
        log.rename(tmp_path / "eve.1.json")
        log.write_text(f"turn {turn}\n")
        follower = restarted(follower, Log(log)) if turn % 2 else follower
    with closing(follower):
        assert (found + drain(follower)).decode() == numbered("turn", 5)


@settings(max_examples=100)
@given(st.lists(st.tuples(st.sampled_from("wwwhrsdnp"), st.integers(1, 3)), max_size=25))
def test_each_line_of_threads_and_dates_is_given_once(steps):
    with tempfile.TemporaryDirectory() as folder:
        [log] = logs_at([Path(folder) / "eve-%Y-%m-%d.json"])
        follower, found, written, day, halves = Follower(log), [], [], 10, {}
        for at, (step, thread) in enumerate(steps):
            path = Path(folder) / f"eve-2026-01-{day}.{thread}.json"
            if step in "dnp":
                for unfinished in list(halves):
                    append(unfinished, halves.pop(unfinished))
            if step in "wh":
                written.append(line := f'{{"line": {at}}}\n')
                append(path, halves.pop(path, "") + (line if step == "w" else line[:-2]))
                halves |= {path: line[-2:]} if step == "h" else {}
            elif step == "r":
                found.append(drain(follower))
            elif step == "s":
                follower = restarted(follower, log)
            elif step == "d":
                day += 1
            elif step == "n" and path.exists():
                path.rename(f"{path}.{at}")
            elif path.exists():
                Path(f"{path}.{at}.gz").write_bytes(gzip.compress(path.read_bytes()))
                path.unlink()
        for path, half in halves.items():
            append(path, half)
        lines = b"".join([*found, drain(follower)]).decode().splitlines(keepends=True)
        follower.close()
        assert sorted(lines) == sorted(written)


def test_a_year_of_dated_files_takes_no_more_than_a_month_of_them(tmp_path):
    [log] = logs_at([tmp_path / "eve-*.json"])
    (quiet := tmp_path / "eve.9.json").write_text("quiet\n")
    os.utime(quiet, (0, start := time.time() - 400 * 86_400))
    follower, sizes, descriptors = Follower(log), [], []
    assert drain(follower) == b"quiet\n"
    for day in range(1, 371):
        seconds = start + day * 86_400
        path = tmp_path / time.strftime("eve-%Y-%m-%d.json", time.gmtime(seconds))
        path.write_text(f"day {day}\n")
        os.utime(path, (seconds, seconds))
        if day % 10 == 0:
            follower = restarted(follower, log) if day % 50 == 0 else follower
            assert drain(follower).decode() == "".join(f"day {day - n}\n" for n in range(10)[::-1])
            sizes.append(len(follower.position.places))
            descriptors.append(len(list(Path("/dev/fd").iterdir())))
    append(quiet, "again\n")
    with closing(restarted(follower, log)) as follower:
        assert drain(follower) == b"again\n"
    assert max(sizes) <= 40
    assert max(descriptors) <= descriptors[0] + 1


@pytest.mark.parametrize(
    ("names", "days"),
    [
        (["."], "567"),
        (["eve.json"], "567"),
        (["eve-*.json"], "567"),
        (["eve-%Y-%m-%d.json"], "567"),
        (["eve-2026-01-06.json"], "67"),
        (["eve-2026-01-07.1.json", "eve-2026-01-06.2.json"], "67"),
    ],
)
def test_a_log_is_named_by_its_folder_a_pattern_or_its_first_file(tmp_path, names, days):
    for day in (5, 6, 7):
        for thread in (1, 2):
            (path := tmp_path / f"eve-2026-01-0{day}.{thread}.json").write_text(f"{day}{thread}\n")
            os.utime(path, (day, day))
    (tmp_path / "stats.json").write_text("another log\n")
    [log] = logs_at(tmp_path / name for name in names)
    with closing(Follower(log)) as follower:
        assert sorted(drain(follower).decode().split()) == [d + t for d in days for t in "12"]
    with pytest.raises(InputError, match=r"fits eve\.json and stats\.json"):
        logs_at([tmp_path / "*.json"])


def test_released_bookmarks_of_numbered_files_are_taken_over(tmp_path):
    for thread in (1, 2):
        (path := tmp_path / f"eve.{thread}.json").write_bytes(read := b"read %d\n" % thread)
        position = {
            "offset": 7,
            "line": 2,
            "head": short_hash(read),
            "tail": short_hash(read),
            "carried": "",
        }
        position |= {"modified": path.stat().st_mtime_ns, "finished": []}
        folder = tmp_path / "state" / f"{path.name}-{short_hash(f'{path} flows'.encode())}"
        folder.mkdir(parents=True)
        bookmark = {"format_version": 1, "position": position, "header": "", "stored": [1, 7]}
        (folder / ".bookmark.json").write_text(json.dumps(bookmark | {"owed": [{"n": thread}]}))
        (folder / "000000001.log").write_bytes(read + b"after the bookm")
        append(path, f"new {thread}\n")
    [log] = logs_at([tmp_path / "eve.1.json", tmp_path / "eve.2.json"])
    with bookmark_file(tmp_path / "state", log, "flows") as file:
        found = file.read()
    with closing(Follower(log, found.position)) as follower:
        assert sorted(drain(follower).splitlines()) == [b"new 1", b"new 2"]
    assert (found.owed, found.stored) == (({"n": 1}, {"n": 2}), (2, 7))
    segments = sorted(tmp_path.glob("state/*/*.log"))
    assert [path.read_text() for path in segments] == ["read 1\n", "read 2\n"]


def test_a_damaged_bookmark_skips_no_line_and_a_newer_one_is_refused(tmp_path, caplog):
    log = Log(tmp_path / "conn.log")
    with bookmark_file(tmp_path / "state", log) as file, closing(Follower(log)) as follower:
        for line in ("one\n", "two\n"):
            append(log.path, line)
            drain(follower)
            file.write(Bookmark.at(follower.position, b""))
    log.path.rename(tmp_path / "conn.log.1")
    log.path.write_text("three\n")

    def read_again():
        with closing(Follower(log, file.read().position)) as follower:
            return drain(follower)

    latest = file.folder / ".bookmark.json"
    latest.write_text(latest.read_text().replace('"since":0', f'"since":{2**62}'))
    assert read_again() == b"two\nthree\n"
    os.truncate(file.folder / ".bookmark.previous.json", 30)
    assert read_again() == b"one\ntwo\nthree\n"
    assert len(losses(caplog)) == 2
    latest.write_text('{"format_version": 3}')
    with pytest.raises(InputError, match=r"\.bookmark\.json is from a newer fedids"):
        file.read()
