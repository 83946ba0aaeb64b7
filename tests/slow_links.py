"""A simulated run's nodes as a real deployment, with each link behind a relay that slows it."""

import asyncio
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import yaml

from edge_client.ingest.store import save_table
from shared_models.util.addresses import split_address
from simulations.scenario import build_scenario
from tests.deployments import Deployment, describe, wait_for


class Relays:
    """On loopback. Each direction sends at its rate, and delivers after its latency."""

    def __init__(self):
        self.carried = Counter()
        """Bytes, by the names that `Traffic` has."""
        self.is_cut = False
        """Then nothing more arrives, not even that an end has closed."""
        self._loop = asyncio.new_event_loop()
        self._servers = []
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def to(self, address, link, up, down):
        async def serve(from_child, to_child):
            with suppress(OSError):
                from_parent, to_parent = await asyncio.open_connection(*split_address(address))
                await asyncio.gather(
                    self._carry(from_child, to_parent, link.mbps, link, up),
                    self._carry(from_parent, to_child, link.down_mbps or link.mbps, link, down),
                )
            to_child.close()

        opening = asyncio.start_server(serve, "127.0.0.1", 0)
        self._servers.append(asyncio.run_coroutine_threadsafe(opening, self._loop).result())
        return f"127.0.0.1:{self._servers[-1].sockets[0].getsockname()[1]}"

    def close(self):
        for server in self._servers:
            self._loop.call_soon_threadsafe(server.close)

    async def _carry(self, source, sink, megabits, link, name):
        free, latency = 0, link.latency_ms / 1000
        while data := await source.read(4096):
            self.carried[name] += len(data)
            free = max(free, self._loop.time()) + (8e-6 * len(data) / megabits if megabits else 0)
            self._loop.call_at(free + latency, self._unless_cut, sink.write, data)
        closes = max(free, self._loop.time()) + latency + 0.01
        self._loop.call_at(closes, self._unless_cut, sink.close)

    def _unless_cut(self, action, *arguments):
        if not self.is_cut:
            action(*arguments)


@contextmanager
def deployed_behind_relays(config, folder):
    """Gives the deployment, with all but its cloud started, and the relays."""
    scenario, relays = build_scenario(config), Relays()
    training = scenario.config.base_settings().model_dump(mode="json")
    with Deployment(folder, describe(scenario.gateways, training=training)) as site:
        site.callback(relays.close)
        for name, rows in scenario.edges.items():
            site.data[name] = save_table(scenario.table, folder / "flows" / name, rows).folder
        for name in site.names[1:]:
            path = site.node(name) / "node.yaml"
            node = yaml.safe_load(path.read_text())
            hop = (config.network.gateway, "bytes_to_cloud", "bytes_from_cloud")
            if name in site.edges:
                node["data"] = [str(site.data[name])]
                hop = (config.network.edge, "bytes_to_gateways", "bytes_to_edges")
            node["parent"]["address"] = relays.to(node["parent"]["address"], *hop)
            path.write_text(yaml.safe_dump(node))
        for name in site.names[1:]:
            site.start(name, attack_plan=scenario.attack_plan)
        for gateway, edges in scenario.gateways.items():
            wait_for(lambda g=gateway, edges=edges: site.is_connected(*edges, seen_from=g))
        yield site, relays
