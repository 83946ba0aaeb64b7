"""Each node on a host of its own: a network namespace that is wired only to its parent."""

import subprocess
from contextlib import ExitStack, contextmanager

import fedids
from edge_client.ingest.store import save_table
from simulations.scenario import build_scenario
from tests.deployments import Deployment, as_root, describe, namespace, wait_for
from tests.support import READ_CSV, SHORT_REFIT, need, weights_of


@contextmanager
def deployed_like(run, folder):
    """The nodes of a simulated run, each edge with just its own rows."""
    scenario = build_scenario(run.config)
    parents = dict.fromkeys(scenario.gateways, "cloud")
    parents |= {edge: name for name, edges in scenario.gateways.items() for edge in edges}
    addresses = {name: f"192.0.2.{n}" for n, name in enumerate(["cloud", *parents], start=1)}
    federation = describe(
        scenario.gateways,
        cloud={"address": f"{addresses['cloud']}:7443"},
        gateways={name: {"address": f"{addresses[name]}:7443"} for name in scenario.gateways},
        training=run.config.base_settings().model_dump(mode="json"),
        grace=15,
        edge_defaults={"fewest_rows": 1},  # as in a simulation
    )
    with ExitStack() as stack:
        hosts = {name: stack.enter_context(namespace()) for name in addresses}
        for child, parent in parents.items():
            veth = ["type", "veth", "peer", child, "netns", hosts[parent]]
            as_root("ip", "-n", hosts[child], "link", "add", parent, *veth)
            for near, far in ((child, parent), (parent, child)):
                wire = [addresses[near], "peer", addresses[far], "dev", far]
                as_root("ip", "-n", hosts[near], "address", "add", *wire)
                as_root("ip", "-n", hosts[near], "link", "set", far, "up")
        site = stack.enter_context(Deployment(folder, federation, hosts))
        for name, rows in scenario.edges.items():
            site.data[name] = save_table(scenario.table, folder / "flows" / name, rows).folder
        yield site


def drop(site, host, packets):
    """Replaces what the host's firewall drops, both ways. Gives the count of the rule before."""
    nft = ["ip", "netns", "exec", site.namespaces[host], "nft"]
    before = subprocess.check_output([*nft, "list ruleset"], text=True)
    rules = "flush ruleset\ntable inet test {\n" + "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0;"
        f" {packets.format(wire)} counter drop; }}\n"
        for hook, wire in (("input", "iifname"), ("output", "oifname"))
        if packets
    )
    subprocess.run([*nft, "-f", "-"], input=rules + "}\n", text=True, check=True)
    return sum(int(part.split()[0]) for part in before.split("packets ")[1:])


def test_packet_loss_changes_no_weight_and_a_cut_off_gateway_catches_up(flows_csv, tmp_path):
    need("ip", "nft")
    settings = {"edges": 4, "gateways": 2, "rounds": 3, "gateway_rounds": 2, "local_epochs": 1}
    settings |= SHORT_REFIT
    run = fedids.simulate(
        data=flows_csv, out=tmp_path / "run", device="cpu", **settings, **READ_CSV
    )
    with deployed_like(run, tmp_path) as site:
        drop(site, "gateway-2", "{} != lo numgen inc mod 20 == 0")
        site.start()
        wait_for(lambda: site.have_the_model(*site.names))
        assert site.weights("edge-4") == weights_of(run.folder)
        assert drop(site, "gateway-2", None) > 0

        site.kill("cloud")
        site.federation["training"] |= {"seed": 1, "rounds": 6}
        site.federation["publish"] = "always"  # half of the edges train a worse model
        site.provision()
        site.start("cloud")
        wait_for(lambda: site.history(2))
        drop(site, "gateway-2", "{} cloud")
        wait_for(lambda: site.weights("edge-1") != weights_of(run.folder))
        assert site.history(2)[-1]["left_out"] == {"gateway-2": "not connected"}
        wait_for(lambda: "no answer from cloud" in site.log("gateway-2"))
        assert site.is_connected("edge-3", "edge-4", seen_from="gateway-2")
        assert "has left" not in site.log("gateway-2")
        assert site.weights("edge-4") == weights_of(run.folder)
        drop(site, "gateway-2", None)
        wait_for(lambda: site.have_the_model(*site.names))


def test_nsl_kdd_trains_to_the_weights_of_the_simulation(real_data, tmp_path):
    data = real_data / "nsl-kdd" / "KDDTrain+.txt.gz"
    run = fedids.simulate(
        data=data, out=tmp_path / "run", edges=4, gateways=2, rounds=4, device="cpu"
    )
    with deployed_like(run, tmp_path) as site:
        site.start()
        wait_for(lambda: site.have_the_model(*site.names), 900)
        assert site.weights("edge-1") == weights_of(run.folder)
