"""Synthetic Zeek and Suricata logs, line by line."""

import json
from datetime import UTC, datetime

import numpy as np

START = 1_767_571_200
FIELDS = (
    *("ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto", "duration"),
    *("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes"),
)
SCANNER = "10.0.0.66"


def zeek_header(fields=FIELDS, opened=0):
    return f"#separator \\x09\n#open\t{opened}\n#fields\t" + "\t".join(fields) + "\n"


def benign(count, start=START, *, seed=0, size=1):
    """Web and DNS flows of a few devices, one a second."""
    rng = np.random.default_rng(seed)
    flows = []
    for at in range(count):
        web, scale = rng.random() < 0.6, size * rng.lognormal(0, 0.4, 3)
        packets = int(rng.integers(5, 14)) if web else 1
        ends = f"10.0.0.{rng.integers(2, 8)}", int(rng.integers(32_768, 61_000)), "203.0.113.9"
        usual = (443, "tcp", 0.8 * scale[0]) if web else (53, "udp", 0.03 * scale[0])
        counts = packets, int(90 * packets * scale[1]), packets, int(300 * packets * scale[2])
        values = (start + at + rng.random(), f"B{seed}x{start + at}", *ends, *usual, *counts)
        flows.append(dict(zip(FIELDS, values, strict=True)))
    return flows


def scan(count, start=START, *, source=SCANNER, gap=0.01):
    return [
        dict(
            zip(
                FIELDS,
                (
                    start + at * gap,
                    f"S{start}x{at}",
                    source,
                    40_000,
                    "10.0.0.3",
                    1 + at % 65_535,
                    "tcp",
                    0,
                    1,
                    44,
                    1,
                    40,
                ),
                strict=True,
            )
        )
        for at in range(count)
    ]


def slowly(flows, factor):
    """The same flows, over that many times the time."""
    return [flow | {"ts": START + factor * (flow["ts"] - START)} for flow in flows]


def polling(count, start=START, *, gap=300, source="10.0.0.50", port=502):
    """A Modbus device, say."""
    ends = {"id.orig_h": source, "id.resp_h": "10.0.0.9", "id.resp_p": port, "duration": 0.02}
    sizes = {"orig_pkts": 4, "orig_ip_bytes": 220, "resp_pkts": 3, "resp_ip_bytes": 190}
    return [
        flow | ends | sizes | {"uid": "P" + flow["uid"]} for flow in scan(count, start, gap=gap)
    ]


def in_order(*parts):
    return sorted((flow for part in parts for flow in part), key=lambda flow: flow["ts"])


def with_scans(count, start=START, *, seed=0):
    """Benign flows, and a burst of scanning every 150 seconds."""
    bursts = [scan(40, start + at, gap=0.5) for at in range(50, count, 150)]
    flows = benign(count, start, seed=seed) + [flow for burst in bursts for flow in burst]
    return sorted(flows, key=lambda flow: flow["ts"])


def zeek_lines(flows, fields=FIELDS):
    return "".join("\t".join(str(flow[field]) for field in fields) + "\n" for flow in flows)


def write_zeek(path, flows, *, labelled=False):
    fields = (*FIELDS, "label") if labelled else FIELDS
    flows = [flow | {"label": "Scan" if flow["uid"][0] == "S" else "Benign"} for flow in flows]
    path.write_text(zeek_header(fields) + zeek_lines(flows, fields))
    return path


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")


def eve_event(flow, kind, /, **more):
    ends = dict(
        zip(("src_ip", "src_port", "dest_ip", "dest_port"), map(flow.get, FIELDS[2:6]), strict=True)
    )
    event = {
        "timestamp": stamp(flow["ts"]),
        "event_type": kind,
        **ends,
        "proto": flow["proto"].upper(),
    }
    return json.dumps(event | more) + "\n"


def eve_flow(flow, **more):
    counts = {
        "pkts_toserver": flow["orig_pkts"],
        "pkts_toclient": flow["resp_pkts"],
        "bytes_toserver": flow["orig_ip_bytes"] + 14 * flow["orig_pkts"],
        "bytes_toclient": flow["resp_ip_bytes"] + 14 * flow["resp_pkts"],
        "start": stamp(flow["ts"]),
        "end": stamp(flow["ts"] + flow["duration"]),
    }
    return eve_event(flow, "flow", flow=counts, **more)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def write_rules(path):
    path.write_text(
        f"rules:\n- {{label: benign, hosts: 10.0.0.0/24}}\n- {{label: Scan, sources: {SCANNER}}}\n"
    )
    return path


def train_on(folder, logs, **settings):
    """A real federation, with an edge for each labelled log."""
    from edge_client.ingest.reading import read_flows
    from shared_models.config.read_options import ReadOptions
    from shared_models.flows.selection import Selection
    from tests.support import train_federation

    settings = {"features": "portable", "rounds": 3, "local_epochs": 2} | settings
    settings.setdefault("window", {"flows": 20, "stride": 10})
    options = ReadOptions(features=settings["features"])
    edges = {log.stem: Selection.whole(read_flows([log], options)) for log in logs}
    train_federation(folder, edges, **settings)
    return folder
