"""Times the training step against plain eager PyTorch: python -m benchmarks.networks

It needs only torch and numpy, and uses a GPU if there is one. The rows are synthetic, in the
shapes of NSL-KDD and raw UNSW-NB15, and are on the device before the timing starts.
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

NUMBERS, CATEGORIES, CLASSES, LEARNING_RATE = 52, 70, 5, 1e-3
CASES = {  # The model, the flows in a window, and the windows in a step.
    "paper-size STWGA, batch 128": ("stwga", 1, 128),
    "paper-size STWGA, batch 32": ("stwga", 1, 32),
    "OGG, 8 windows of 100": ("ogg", 100, 8),
}


def build_fedids_network(model):
    encoder = Record(
        numeric=[Record(bin_edges=())] * NUMBERS, categorical=[Record(keys=range(CATEGORIES - 1))]
    )
    inputs = FlowInput(encoder, Record(one_hot_limit=16, embedding_width=4))
    if model == "stwga":
        sizes = Record(projection=None, channels=(32, 64), heads=4, lstm_units=64)
        modules = Record(
            cnn=True, attention=True, lstm=True, residual=False, norm="batch", **vars(sizes)
        )
        return Stwga(inputs, CLASSES, modules, across_flows=False)
    sizes = Record(transform_units=(128, 64), gcn_units=128, gru_units=128, neighbours=1)
    settings = Record(transform=True, metric="euclidean", residual=False, **vars(sizes))
    return Ogg(inputs, CLASSES, settings, pretrained=False)


def flows_per_second(model, length, batch, args, device):
    shape = (args.steps * batch, length)
    rows = [
        torch.rand(*shape, NUMBERS),
        torch.randint(CATEGORIES, (*shape, 1)),
        torch.randint(CLASSES, shape),
    ]
    rows = [part.to(device) for part in rows]
    work = {"model": model, "width": NUMBERS, "sizes": [CATEGORIES], "classes": CLASSES}
    work |= {"learning_rate": LEARNING_RATE, "batch_windows": batch}
    plain_network = plain.build(work).to(device)

    def fedids_trainer(bfloat16):
        step = TrainStep(
            build_fedids_network(model).to(device), CLASSES, weight_decay=0, bfloat16=bfloat16
        )

        def train():
            step.start_round(LEARNING_RATE)
            order = torch.randperm(shape[0], device=device)
            for tensors in zip(*(part[order].split(batch) for part in rows), strict=True):
                step(*tensors)
            step.mean_loss()

        return train

    sides = {
        "plain": lambda: plain.train(plain_network, rows, work),
        "float32": fedids_trainer(False),
    }
    sides |= {"bfloat16": fedids_trainer(True)} if has_bfloat16(device) else {}
    seconds = {name: [] for name in sides}
    for _ in range(args.edges + 1):
        for name, train in sides.items():
            start = time.perf_counter()
            train()
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {
        name: shape[0] * length / statistics.median(times[1:]) for name, times in seconds.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--edges", type=int, default=5, help="the edges to time, after one warm-up")
    parser.add_argument("--steps", type=int, default=20, help="the steps on each edge")
    args = parser.parse_args()
    torch.set_num_threads(1)
    device = choose_device(args.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "one CPU core")
    for title, case in CASES.items():
        rates = flows_per_second(*case, args, device)
        shown = (
            f"{name} {rate:,.0f} ({rate / rates['plain']:.2f}x)" for name, rate in rates.items()
        )
        print(f"{title}, flows/s: {', '.join(shown)}")


if __name__ == "__main__":
    main()
