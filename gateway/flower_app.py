"""The gateway as a ServerApp on its site's own SuperLink. It dials the cloud like any other."""

import os
from functools import partial
from pathlib import Path

from gateway.node import run_gateway
from gateway.supernodes import supernodes_of
from shared_models.deployment.flower_site import FOLDER_VARIABLE
from shared_models.deployment.node_folder import NodeFolder
from shared_models.federation.flower import Context, Grid, ServerApp
from shared_models.logs import log_to_standard_error

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    log_to_standard_error(with_times=True)
    folder = NodeFolder(Path(os.environ[FOLDER_VARIABLE]), "gateway")
    run_gateway(folder, partial(supernodes_of, grid))
