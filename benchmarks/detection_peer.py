"""The peer of `detection.py`, which turns a Zeek log into alerts with pandas and eager PyTorch.

It uses the same model, works in chunks, reads only the columns that it needs, and writes one line
for each source and class in a chunk. It calls fedids's NumPy code for features and novelty.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from edge_client.ingest.extraction import portable
from shared_models.flows.encoder import ColumnEncoder, Encoded
from shared_models.model.folder import Model
from shared_models.model.novelty import novelty_scores
from shared_models.model.predictions import Predictions
from shared_models.networks.building import build_network
from shared_models.networks.weights import write_tensors

CHUNK_FLOWS, BATCH_WINDOWS = 50_000, 10
COUNTS = dict(
    zip(portable.COUNTS, ("orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes"), strict=True)
)


def eager_network(model):
    torch.set_num_threads(1)
    network = build_network(model.spec).eval()
    write_tensors(network, model.tensors)
    return network


def encode(frame, encoding):
    protocols, names = pd.factorize(frame["proto"])
    counts = {role: frame[column].to_numpy(float) for role, column in COUNTS.items()}
    is_tcp = (frame["proto"] == "tcp").to_numpy(float)
    numbers = portable.portable_numbers(frame["duration"].to_numpy(float), counts, "ip", is_tcp)
    ports = portable.port_classes(
        frame["id.resp_p"].to_numpy(), (frame["proto"] == "icmp").to_numpy()
    )
    lookups = encoding.lookups([list(names), portable.PORT_CLASSES])
    codes = encoding.encode_categories(np.column_stack([protocols, ports]), lookups)
    return Encoded(encoding.scale(numbers.astype(np.float32)), codes)


def score_windows(network, flows, window):
    count = len(flows.numeric)
    starts = np.append(np.arange(0, count - window.flows, window.stride), count - window.flows)
    logits = np.empty((count, network.output.out_features), np.float32)
    # Go backwards, so that each flow ends up with the logits of the first window that holds it.
    for batch in np.array_split(starts[::-1], len(starts) // BATCH_WINDOWS + 1):
        positions = batch[:, None] + np.arange(window.flows)
        logits[positions] = network(*(torch.from_numpy(part[positions]) for part in flows)).numpy()
    return logits


@torch.inference_mode()
def main(run, log):
    model = Model.load(run)
    spec, network = model.spec, eager_network(model)
    encoding = ColumnEncoder(spec.encoder, portable.PORTABLE.numeric, portable.PORTABLE.categorical)
    with log.open() as file:
        names = [file.readline() for _ in range(2)][1].split()[1:]
    used = ["ts", "id.orig_h", "id.resp_h", "id.resp_p", "proto", "duration", *COUNTS.values()]
    options = {"names": names, "usecols": used, "skiprows": 2, "na_values": "-"}
    for frame in pd.read_csv(log, sep="\t", chunksize=CHUNK_FLOWS, **options):
        flows, benign = encode(frame, encoding), spec.classes.benign
        logits = score_windows(network, flows, spec.settings.window)
        frame["class"] = predicted = Predictions.at(logits, benign, model.cut).predicted
        is_novel = novelty_scores(model.profile, flows) >= model.novelty_threshold
        for (source, kind), count in (
            frame[~benign[predicted] | is_novel].groupby(["id.orig_h", "class"]).size().items()
        ):
            print(
                json.dumps({"src_ip": source, "fedids": {"class": int(kind), "count": int(count)}})
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
