"""The script that each client of `on_flare.py` runs."""

import sys

import nvflare.client as flare

from benchmarks.peers import plain

flare.init()
work = plain.read_work(sys.argv[1])
network = plain.build(work)
rows = plain.load(work, f"edge-{int(flare.get_site_name().removeprefix('site-')) - 1}")
while flare.is_running():
    network.load_state_dict(flare.receive().params)
    plain.train(network, rows, work)
    flare.send(
        flare.FLModel(params=network.state_dict(), meta={"NUM_STEPS_CURRENT_ROUND": len(rows[0])})
    )
