"""A deployed edge: one resident process that dials its gateway."""

from edge_client.own_files import FileEdge, keep_cache_in
from shared_models.deployment.node_config import EdgeConfig
from shared_models.deployment.node_folder import NodeFolder
from shared_models.deployment.publishing import accept_models
from shared_models.deployment.resident import Resident
from shared_models.federation.apps import client_app
from shared_models.federation.link.child import Uplink
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases import Phase
from shared_models.networks.base import NetworkFactory


def run_edge(folder: NodeFolder, config: EdgeConfig, factory: NetworkFactory | None) -> None:
    node = Resident(folder)
    with node.running(config.metrics):
        keep_cache_in(folder.state)
        edge = FileEdge(node.name, config, factory)
        node.note(**edge.facts)

        def answer(phase: Phase, request: Request) -> Reply:
            node.note(round=request.cloud_round)
            reply = edge.answer(phase, request)
            node.note(**edge.facts)
            return reply

        app = client_app(answer)
        accept_models(app, node.install)
        Uplink(node, config.parent, config.features, columns=edge.columns).serve(app)
