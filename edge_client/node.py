"""A deployed edge: one resident process that dials its gateway."""

from collections.abc import Callable
from contextlib import ExitStack

from edge_client.edge import Edge
from edge_client.own_files import FileEdge, keep_cache_in
from edge_client.recent import RecentFlows
from shared_models.deployment.node_config import EdgeConfig
from shared_models.deployment.node_folder import NodeFolder
from shared_models.deployment.publishing import accept_models
from shared_models.deployment.resident import Resident
from shared_models.federation.apps import client_app
from shared_models.federation.compression.memory import MEMORY_FOLDER
from shared_models.federation.link.child import Uplink
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases import Phase
from shared_models.networks.base import NetworkFactory


def run_edge(
    folder: NodeFolder,
    config: EdgeConfig,
    factory: NetworkFactory | None,
    make_edge: Callable[..., Edge] = Edge,
) -> None:
    node = Resident(folder)
    with node.running(config.metrics), ExitStack() as stack:
        keep_cache_in(folder.state)
        recent = RecentFlows(folder.state, config, stack) if config.follow else None
        edge = FileEdge(node.name, config, factory, recent, make_edge)
        node.chores.append(
            lambda: node.problem(
                "flows", (recent.problem if recent else None) or edge.problem, once=True
            )
        )
        node.note(**edge.facts)

        def answer(phase: Phase, request: Request) -> Reply:
            node.note(round=request.cloud_round)
            reply = edge.answer(phase, request)
            node.note(**edge.facts)
            return reply

        app = client_app(answer, folder.state / MEMORY_FOLDER)
        accept_models(app, node.install)
        Uplink(node, config.parent, config.features, columns=edge.columns).serve(app)
