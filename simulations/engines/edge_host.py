"""Any of a scenario's edges, in one process that has the table mapped once."""

from collections.abc import Mapping

import torch

from edge_client.edge import Edge, Workbench
from shared_models.federation.apps import client_app
from shared_models.federation.flower import ClientApp, from_bytes, new_context, to_bytes
from shared_models.flows.selection import Selection
from shared_models.flows.table import FlowTable, Rows
from shared_models.networks.base import NetworkFactory


class EdgeHost:
    def __init__(
        self,
        table: FlowTable,
        edges: Mapping[str, Rows],
        device: torch.device,
        factory: NetworkFactory | None,
    ) -> None:
        workbench = Workbench(device, factory)
        self.apps: dict[str, ClientApp] = {
            name: client_app(
                Edge(name, Selection(table, rows), workbench).answer, reveal_errors=True
            )
            for name, rows in edges.items()
        }

    def answer(self, edge: str, message: bytes) -> bytes:
        return to_bytes(self.apps[edge](from_bytes(message), new_context()))
