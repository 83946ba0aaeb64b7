"""What the program itself does, whichever command runs."""

import subprocess
import sys

import pytest

INTERRUPTED = """
import sys, fedids, fedids.cli

def interrupt(*arguments, **options):
    raise KeyboardInterrupt

setattr(fedids, sys.argv[1], interrupt)
fedids.cli.main()
"""


@pytest.mark.parametrize(
    ("arguments", "can_resume"),
    [
        (["inspect", "flows.csv"], False),
        (["demo"], False),
        (["simulate"], True),
        (["compare"], True),
    ],
)
def test_ctrl_c_suggests_resume_only_where_that_flag_exists(arguments, can_resume):
    command = [sys.executable, "-c", INTERRUPTED, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 130
    assert "fedids: stopped." in done.stderr
    assert ("--resume" in done.stderr) == can_resume
