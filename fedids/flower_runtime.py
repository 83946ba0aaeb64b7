"""Runs and restarts Flower's own programs for the nodes of a site with `runtime: flower`."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedids.provisioning.certificates import as_openssh
from shared_models.config.files import as_yaml
from shared_models.deployment import flower_site
from shared_models.deployment.node_config import EdgeConfig, GatewayConfig
from shared_models.deployment.node_folder import NodeFolder
from shared_models.federation.flower import QUIET_ENVIRONMENT
from shared_models.util.addresses import split_address
from shared_models.util.atomic import folder_lock, write_atomically
from shared_models.util.errors import InputError, RunError
from shared_models.util.processes import child_process, free_ports, is_port_open

_RESTART_SECONDS = 5
_START_SECONDS = 120

_log = logging.getLogger(__name__)


def run_supernode(folder: NodeFolder, config: EdgeConfig) -> None:
    """Run an edge as a stock SuperNode, until interrupted."""
    if not config.data:
        raise InputError("this edge has no flows: give --data, or `data` in federation.yaml")
    options, node_config = folder.state / "edge.yaml", folder.state / "node-config.toml"
    key = folder.state / "supernode.key"
    values: dict[str, object] = {
        "name": folder.identity.name,
        "state": folder.state,
        "options": options,
    }

    def run_once() -> None:
        command = [
            *("flower-supernode", "--superlink", config.parent.address),
            *("--root-certificates", str(folder.path / flower_site.SUPERLINK_CERTIFICATE)),
            *("--auth-supernode-private-key", str(key)),
            *("--node-config", str(node_config), "--port", str(free_ports(1)[0])),
        ]
        with child_process(command, _environment(folder)) as supernode:
            raise RunError(f"the SuperNode ended with status {supernode.wait()}")

    with folder.lock():
        write_atomically(key, as_openssh(folder.credentials().key), private=True)
        write_atomically(options, as_yaml(config))
        write_atomically(node_config, _to_toml(values))
        _keep_running(run_once)


def run_superlink(folder: NodeFolder, config: GatewayConfig) -> None:
    """Run a gateway as a ServerApp on a stock SuperLink, until interrupted.

    The SuperLink keeps its state in memory, so each start registers only the current edges. It is
    restarted whenever they change.
    """
    folder.credentials()
    if folder.is_running():
        raise folder.already_running_error()
    host, port = split_address(config.listen)
    certificate = folder.path / flower_site.SUPERLINK_CERTIFICATE
    environment = _environment(folder) | {flower_site.FOLDER_VARIABLE: str(folder.path)}
    connection = _to_toml({"address": config.listen, "root-certificates": certificate})
    home = Path(environment["FLWR_HOME"])
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(home / "config.toml", f"[superlink.site]\n{connection}")
    command = [
        *("flower-superlink", "--host", host, "--port", str(port), "--enable-supernode-auth"),
        *("--ssl-ca-certfile", str(certificate), "--ssl-certfile", str(certificate)),
        *("--ssl-keyfile", str(folder.path / flower_site.SUPERLINK_KEY)),
        "--disable-runtime-dependency-installation",
    ]

    def run_once() -> None:
        edges = folder.config(GatewayConfig).children
        if is_port_open(host, port):
            raise RunError(f"{config.listen} is taken; change `superlink_port`")
        with folder_lock(home, wait=True), child_process(command, environment) as superlink:
            _wait_until(lambda: is_port_open(host, port), superlink, "the SuperLink")
            for name in edges:
                key = folder.path / flower_site.SUPERNODE_KEYS / f"{name}.pub"
                _run_flwr(environment, "supernode", "register", str(key), "site", "--name", name)
            _run_flwr(environment, "run", str(folder.path / flower_site.APP_FOLDER), "site")
            _wait_until(folder.is_running, superlink, "the gateway's ServerApp")
            while superlink.poll() is None and folder.is_running():
                with suppress(InputError):  # the ServerApp reports a bad `node.yaml`
                    if folder.config(GatewayConfig).children != edges:
                        raise RunError("the site's edges have changed")
                time.sleep(1)
            raise RunError("the SuperLink or the gateway's ServerApp ended")

    _keep_running(run_once)


def _keep_running(run_once: Callable[[], None]) -> None:
    while True:
        try:
            run_once()
        except RunError as error:
            _log.warning("%s; starting again in %d s", error, _RESTART_SECONDS)
        time.sleep(_RESTART_SECONDS)


def _environment(folder: NodeFolder) -> dict[str, str]:
    """Return the environment for Flower's programs, which find each other on the PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return QUIET_ENVIRONMENT | {"PATH": path, "FLWR_HOME": str(folder.path / flower_site.HOME)}


def _run_flwr(environment: dict[str, str], *arguments: str) -> None:
    done = subprocess.run(
        ["flwr", *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RunError(f"`flwr {arguments[0]}` failed: {(done.stdout + done.stderr)[-500:]}")


def _wait_until(is_up: Callable[[], bool], process: subprocess.Popen[bytes], what: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not is_up():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RunError(f"{what} did not start")
        time.sleep(0.2)


def _to_toml(values: dict[str, object]) -> str:
    """Write each value as a string. A JSON string is also a valid TOML string."""
    return "".join(f"{k} = {json.dumps(str(v), ensure_ascii=False)}\n" for k, v in values.items())
