"""Release 0.1.0, from this repository's history. Its stored formats are all version 1."""

import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

import pytest

_COMMIT = "2751d05"


def _git(*arguments):
    try:
        command = ["git", "-C", Path(__file__).parents[2], *arguments]
        return subprocess.run(command, check=True, capture_output=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone that has commit {_COMMIT}")


def released_text(path):
    return _git("show", f"{_COMMIT}:{path}").decode()


def unpack_release(folder):
    with tarfile.open(fileobj=BytesIO(_git("archive", _COMMIT))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(folder)
    return folder
