"""An edge on the files of its own box."""

import logging
import os
from pathlib import Path

import torch

from edge_client.edge import Edge, Workbench
from shared_models.deployment.node_config import EdgeOptions
from shared_models.errors import InputError
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases import SURVEY, Phase
from shared_models.flows.reading import read_flows
from shared_models.flows.selection import Selection
from shared_models.networks.base import NetworkFactory
from shared_models.networks.building import choose_device

_CACHE_GIGABYTES = "2"

_log = logging.getLogger(__name__)


def keep_cache_in(state: Path) -> None:
    """A box has little room, and a hardened service can write nowhere else."""
    os.environ.setdefault("FEDIDS_CACHE", str(state / "cache"))
    os.environ.setdefault("FEDIDS_CACHE_GB", _CACHE_GIGABYTES)


class FileEdge:
    """Reads its files on starting, and again for each survey, which is how a run begins."""

    def __init__(self, name: str, options: EdgeOptions, factory: NetworkFactory | None) -> None:
        if not options.data:
            raise InputError(f"{name} has no flows: give --data, or `data` in federation.yaml")
        torch.set_num_threads(options.threads)
        self._name = name
        self._options = options
        self._workbench = Workbench(choose_device(options.device), factory)
        self._read()

    @property
    def facts(self) -> dict[str, object]:
        return {"rows": len(self._table), "device": self._workbench.device.type}

    def columns(self) -> tuple[str, ...]:
        return self._table.schema.numeric + self._table.schema.categorical

    def answer(self, phase: Phase, request: Request) -> Reply:
        if phase is SURVEY:
            try:
                self._read()
            except InputError as error:  # its text may quote the files, so it stays here
                _log.warning("goes on with the flows that it read before: %s", error)
        return self._edge.answer(phase, request)

    def _read(self) -> None:
        options = self._options
        table = read_flows(options.data, options.read_options)
        if not table.labels:
            raise InputError(f"the flows of {self._name} have no labels; name them with --label")
        self._table = table
        flows = Selection.whole(self._table)
        self._edge = Edge(self._name, flows, self._workbench, fewest_rows=options.fewest_rows)
