"""The gateway as a ServerApp on its site's own SuperLink. It reaches the cloud over the link."""

import os
import threading
from functools import partial
from pathlib import Path

from gateway.node import run_gateway
from gateway.supernodes import accept_supernodes
from shared_models.deployment.flower_site import FOLDER_VARIABLE, HOME
from shared_models.deployment.node_folder import NodeFolder
from shared_models.federation.flower import Context, Grid, ServerApp
from shared_models.util.atomic import folder_lock
from shared_models.util.logs import log_to_standard_error

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    log_to_standard_error(with_times=True)
    folder = NodeFolder(Path(os.environ[FOLDER_VARIABLE]), "gateway")
    threading.Thread(target=_exit_with_superlink, args=(folder,), daemon=True).start()
    run_gateway(folder, partial(accept_supernodes, grid))


def _exit_with_superlink(folder: NodeFolder) -> None:
    """Exit when the SuperLink ends. Flower would retry for ever, and keep the folder locked."""
    with folder_lock(folder.path / HOME, wait=True):
        os._exit(0)
