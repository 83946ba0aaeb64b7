"""Installs each peer in its own virtual environment, and isolates it from the network."""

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
LOOPBACK_ONLY = (
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
)
"""A prefix that runs a command in a network namespace that has only loopback."""


def install_peer(peer, root):
    """Install a peer if need be, and return its Python.

    All peers share one installation of the PyTorch release that fedids uses, so that only the
    framework differs.
    """
    torch = f"torch=={re.sub(r'[+].*', '', version('torch'))}"
    base = _create_venv(root / "torch", [torch, "numpy"])
    return _create_venv(root / peer, [REQUIREMENTS[peer], torch], shared_with=base)


def _create_venv(folder, requirements, shared_with=None):
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if shared_with:
            [shared], [own] = (
                e.glob("lib/*/site-packages") for e in (shared_with.parents[1], folder)
            )
            (own / "torch.pth").write_text(str(shared))
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        done.touch()
    return python


def peer_environment(python, scratch):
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
