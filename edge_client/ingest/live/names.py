"""Decides by name which files make up a log: those of each thread and date, and rotated ones."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shared_models.util.errors import InputError

_USUAL_LOGS = ("conn.log", "eve.json")
_DAY_FOLDER = re.compile(r"\d{4}-\d\d-\d\d")
_DIGITS = r"(?:\d{6,}|\d{4}[-_.]\d\d(?:\.\d\d)?|\d\d[-_.]\d\d[-_.]\d\d+)(?:[-_:T]\d+)*"
_DATE = re.compile(rf"^{_DIGITS}(?=.*\.)[-_]?|(?<=.)[-_.]?(?<!\d){_DIGITS}")
_WILDCARD = re.compile(r"%[A-Za-z]|\[[^]]+\]|[*?]")
_WILDCARDS = re.compile(
    rf"(?:[-_.]\d+)*[-_.]?(?:{_WILDCARD.pattern})(?:[-_.:T]?(?:{_WILDCARD.pattern}|\d+))*"
)
_THREAD = re.compile(r"\.(\d{1,4})(?=\.json)")
COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|lzma|zstd?|lz4|lzo?|Z|zip|7z|br)$")
_ROTATED = re.compile(r"([-._]+\d[-_.:\d]*|\.old)$")


class NameParts(NamedTuple):
    """What a file's name says about its place in the log."""

    thread: str
    date: str
    is_rotated: bool


@dataclass(frozen=True)
class Log:
    path: Path
    """The log's name without a date or a thread number. No file need have this name."""
    first_date: str = ""
    """The date to begin with, if the user named a dated file."""

    def __str__(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        return any(self.files(0))

    def files(self, since: int) -> Iterator[tuple[Path, NameParts]]:
        """Yield the log's files, from its folder and from zeekctl's daily folders beside that.

        Daily folders that have not changed ``since`` that time, in nanoseconds, are skipped.
        """
        home = self.path.parent
        days = [
            home.parent / name for name in _list_folder(home.parent) if _DAY_FOLDER.fullmatch(name)
        ]
        for folder in dict.fromkeys([home, *days]):
            with suppress(OSError):
                if folder == home or folder.stat().st_mtime_ns >= since:
                    yield from self._files_in(folder)

    def _files_in(self, folder: Path) -> Iterator[tuple[Path, NameParts]]:
        log_name, stem = self.path.name, self.path.stem
        another = rf"[-_]\d{{1,3}}{re.escape(self.path.suffix)}"  # such as eve-2.json
        numbered = rf"({re.escape(log_name)}|{re.escape(stem)}(?!{another}))[-._]+\d.*"
        day = "" if folder == self.path.parent else folder.name
        for name in _list_folder(folder):
            if stem not in name and not (_DATE.search(name) and stem in _base_name(name)):
                continue
            thread = found[1] if (found := _THREAD.search(_DATE.sub("", name))) else ""
            if log_name in (name, _base_name(name)):
                yield folder / name, NameParts(thread, day + _date(name), is_rotated=False)
            elif re.fullmatch(numbered, name) or _base_name(_without_rotation(name)) == log_name:
                yield folder / name, NameParts(thread, "", is_rotated=True)


def logs_at(paths: Iterable[Path]) -> list[Log]:
    """List each log once, whether it is named by one of its files, a pattern or its folder."""
    logs: dict[Path, Log] = {}
    for given in paths:
        log = _log_at(given.expanduser().absolute())
        known = logs.setdefault(log.path, log)
        if log.first_date < known.first_date:
            logs[log.path] = log
    return list(logs.values())


def base_path(path: Path) -> Path:
    """Remove the date and the thread number from the file's name."""
    return path.with_name(_base_name(path.name))


def _log_at(path: Path) -> Log:
    if path.is_dir():
        logs = [Log(path / name) for name in _USUAL_LOGS]
        if found := [log for log in logs if log.path.exists()] or list(filter(Log.exists, logs)):
            return found[0]
        raise InputError(f"{path} has no {' or '.join(_USUAL_LOGS)}; name the log to follow")
    if not path.exists():
        if _WILDCARD.search(str(path.parent)) and not path.parent.exists():
            raise InputError(f"{path}: only a file's name may be a pattern; name each folder's log")
        if _WILDCARD.search(path.name):
            return Log(path.with_name(_name_for_pattern(path)))
    return Log(base_path(path), _date(path.name))


def _name_for_pattern(pattern: Path) -> str:
    """Find the log for a glob, or for a name as in suricata.yaml.

    Wildcards are dates or threads.
    """
    matches = pattern.parent.glob(re.sub(r"(%[A-Za-z]|\*)+", "*", pattern.name))
    names = {
        _base_name(_without_rotation(path.name))
        for path in matches
        if not path.name.startswith(".")
    }
    if len(names) > 1:
        raise InputError(f"{pattern} fits {' and '.join(sorted(names)[:2])}; name each log")
    if names:
        return names.pop()
    name = _WILDCARDS.sub("", pattern.name).lstrip("-_")
    if "." not in name:
        raise InputError(f"{pattern} fits no file yet; name the log, such as eve-*.json")
    return name


def _base_name(name: str) -> str:
    return _THREAD.sub("", _DATE.sub("", name))


def _date(name: str) -> str:
    return re.sub(r"\D", "", "".join(_DATE.findall(name)))


def _without_rotation(name: str) -> str:
    return _ROTATED.sub("", COMPRESSED_SUFFIX.sub("", name))


def _list_folder(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)  # noqa: PTH208  (Path is slow on a year of files)
    return []
