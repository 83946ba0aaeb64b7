"""Runs a Byzantine edge for the deployed engine. Its arguments are FOLDER ATTACK STRENGTH."""

import sys
from pathlib import Path
from typing import cast

from edge_client.node import run_edge
from fedids.plugins import load_plugins
from shared_models.deployment.node_config import EdgeConfig
from shared_models.deployment.node_folder import NodeFolder
from simulations.config import Attack
from simulations.hostile import AttackPlan

if __name__ == "__main__":
    folder = NodeFolder(Path(sys.argv[1]), "edge")
    config = folder.config(EdgeConfig)
    attack_plan = AttackPlan((folder.identity.name,), cast(Attack, sys.argv[2]), float(sys.argv[3]))
    run_edge(folder, config, load_plugins(config.model), attack_plan.make_edge)
