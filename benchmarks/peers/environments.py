"""An environment for each peer, from PyPI, and a network namespace with only loopback to run in."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from shared_models.federation.flower import QUIET_ENVIRONMENT

REQUIREMENTS = {
    "flower": "flwr[simulation]==1.42.*",
    "pfl": "pfl==0.6.0",
    "flare": "nvflare==2.9.0",
}
ISOLATED = (
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
)


def python_of(peer, root):
    """All share one install of our own PyTorch release, so that only the framework differs."""
    torch = f"torch=={re.sub(r'[+].*', '', version('torch'))}"
    base = _installed(root / "torch", [torch, "numpy"])
    return _installed(root / peer, [REQUIREMENTS[peer], torch], beside=base)


def _installed(folder, requirements, beside=None):
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if beside:
            [theirs], [ours] = (e.glob("lib/*/site-packages") for e in (beside.parents[1], folder))
            (ours / "torch.pth").write_text(str(theirs))
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        done.touch()
    return python


def environment_of(python, scratch):
    return (
        os.environ
        | QUIET_ENVIRONMENT
        | {
            "PATH": f"{Path(python).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "HOME": str(scratch),
            "RAY_TMPDIR": str(scratch),
        }
    )
