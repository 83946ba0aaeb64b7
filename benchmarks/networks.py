"""Our training step against plain eager PyTorch, edge after edge: python -m benchmarks.networks

It needs only torch and numpy, and takes a GPU if there is one. The rows are synthetic, in the
shapes of NSL-KDD and raw UNSW-NB15, and both sides find them on the device.
"""

import argparse
import statistics
import time
from types import SimpleNamespace as Record

import torch

from benchmarks.peers import plain
from shared_models.networks.devices import choose_device, has_bfloat16
from shared_models.networks.inputs import FlowInput
from shared_models.networks.ogg import Ogg
from shared_models.networks.stwga import Stwga
from shared_models.networks.train_step import TrainStep

NUMBERS, CATEGORIES, CLASSES, RATE = 52, 70, 5, 1e-3
CASES = {  # model, flows in a window, windows in a step
    "paper-size STWGA, batch 128": ("stwga", 1, 128),
    "paper-size STWGA, batch 32": ("stwga", 1, 32),
    "OGG, 8 windows of 100": ("ogg", 100, 8),
}


def our_network(model):
    encoder = Record(
        numeric=[Record(bin_edges=())] * NUMBERS, categorical=[Record(keys=range(CATEGORIES - 1))]
    )
    inputs = FlowInput(encoder, Record(one_hot_limit=16, embedding_width=4))
    if model == "stwga":
        sizes = Record(projection=None, channels=(32, 64), heads=4, lstm_units=64)
        modules = Record(cnn=True, attention=True, lstm=True, residual=False, **vars(sizes))
        return Stwga(inputs, CLASSES, modules, across_flows=False)
    sizes = Record(transform_units=(128, 64), gcn_units=128, gru_units=128, neighbours=1)
    settings = Record(transform=True, metric="euclidean", residual=False, **vars(sizes))
    return Ogg(inputs, CLASSES, settings, pretrained=False)


def rates(model, length, batch, given, device):
    shape = (given.steps * batch, length)
    rows = [
        torch.rand(*shape, NUMBERS),
        torch.randint(CATEGORIES, (*shape, 1)),
        torch.randint(CLASSES, shape),
    ]
    rows = [part.to(device) for part in rows]
    work = {"model": model, "width": NUMBERS, "sizes": [CATEGORIES], "classes": CLASSES}
    work |= {"learning_rate": RATE, "batch_windows": batch}
    theirs = plain.build(work).to(device)

    def ours(bfloat16):
        step = TrainStep(our_network(model).to(device), CLASSES, weight_decay=0, bfloat16=bfloat16)

        def train():
            step.begin(RATE)
            order = torch.randperm(shape[0], device=device)
            for tensors in zip(*(part[order].split(batch) for part in rows), strict=True):
                step(*tensors)
            step.mean_loss()

        return train

    sides = {"plain": lambda: plain.train(theirs, rows, work), "float32": ours(False)}
    sides |= {"bfloat16": ours(True)} if has_bfloat16(device) else {}
    seconds = {name: [] for name in sides}
    for _ in range(given.edges + 1):
        for name, train in sides.items():
            began = time.perf_counter()
            train()
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - began)
    return {
        name: shape[0] * length / statistics.median(times[1:]) for name, times in seconds.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--edges", type=int, default=5, help="after one that warms up")
    parser.add_argument("--steps", type=int, default=20, help="of each edge")
    given = parser.parse_args()
    torch.set_num_threads(1)
    device = choose_device(given.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "one CPU core")
    for title, case in CASES.items():
        found = rates(*case, given, device)
        shown = (
            f"{name} {rate:,.0f} ({rate / found['plain']:.2f}x)" for name, rate in found.items()
        )
        print(f"{title}, flows/s: {', '.join(shown)}")


if __name__ == "__main__":
    main()
