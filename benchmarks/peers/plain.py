"""STWGA and OGG in plain PyTorch, at the sizes of the paper preset, with a plain training loop.

This is what the peers train. It needs only torch and numpy.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Inputs(nn.Module):
    """Appends an embedding of each large categorical feature to the already encoded values."""

    def __init__(self, width, sizes):
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(size, 4, padding_idx=0) for size in sizes)
        self.width = width + 4 * len(sizes)

    def forward(self, values, codes):
        return torch.cat([values, *(e(codes[..., at]) for at, e in enumerate(self.embeddings))], -1)


class Attention(nn.Module):
    def __init__(self, channels, heads, positions):
        super().__init__()
        self.heads, size = heads, channels // heads
        self.project = nn.Linear(channels, 3 * channels, bias=False)
        self.relative = nn.Parameter(torch.randn(3, 2 * positions - 1, size) / size**0.5)
        self.gates = nn.Parameter(torch.tensor([0.1, 0.1, 1.0, 0.1]))
        steps = torch.arange(positions)
        self.register_buffer("offsets", steps - steps[:, None] + positions - 1, persistent=False)

    def forward(self, x):
        q, k, v = self.project(x).view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        rq, rk, rv = self.relative[:, self.offsets]
        gq, gk, gv, gr = self.gates
        scores = q @ k.mT + torch.einsum("bhid,ijd->bhij", q, gq * rq)
        weights = (scores + torch.einsum("bhjd,ijd->bhij", k, gk * rk)).softmax(-1)
        mixed = gv * (weights @ v) + torch.einsum("bhij,ijd->bhid", weights, gr * rv)
        return mixed.transpose(1, 2).flatten(2)


class Stwga(nn.Module):
    def __init__(self, width, sizes, classes):
        super().__init__()
        self.inputs = Inputs(width, sizes)
        self.cnn = nn.Sequential(
            *(
                nn.Conv1d(1, 32, 3, padding=1),
                nn.ReLU(),
                nn.MaxPool1d(2, ceil_mode=True),
                nn.BatchNorm1d(32),
            ),
            *(
                nn.Conv1d(32, 64, 3, padding=1),
                nn.Tanh(),
                nn.MaxPool1d(2, ceil_mode=True),
                nn.BatchNorm1d(64),
            ),
        )
        self.attention = Attention(64, 4, -(-self.inputs.width // 4))
        self.lstm = nn.LSTM(64, 64, batch_first=True, bidirectional=True)
        self.output = nn.Linear(128, classes)

    def forward(self, values, codes):
        """Each row is a window of one flow, which is also the convolution's one channel."""
        maps = self.cnn(self.inputs(values, codes)).transpose(1, 2)
        return self.output(self.lstm(self.attention(maps))[0].amax(1, keepdim=True))


class Ogg(nn.Module):
    def __init__(self, width, sizes, classes):
        super().__init__()
        self.inputs = Inputs(width, sizes)
        width = self.inputs.width
        self.transform = nn.Sequential(
            nn.Linear(width, 128), nn.Tanh(), nn.Linear(128, 64), nn.Tanh()
        )
        self.gcn = nn.ModuleList(nn.Linear(before, 128, bias=False) for before in (width + 64, 128))
        self.gru = nn.GRU(128, 128, batch_first=True, bidirectional=True)
        self.output = nn.Linear(256, classes)

    def forward(self, values, codes):
        x = self.inputs(values, codes)
        z = torch.cat([x, self.transform(x)], -1)
        with torch.no_grad():
            itself = torch.eye(z.shape[1], dtype=torch.bool, device=z.device)
            distances = torch.cdist(z, z).masked_fill(itself, torch.inf)
            nearest = distances <= distances.amin(-1, keepdim=True)
            linked = (nearest | nearest.mT | itself).float()
            scale = linked.sum(-1).rsqrt()
            adjacency = scale[:, :, None] * linked * scale[:, None, :]
        for layer in self.gcn:
            z = torch.relu(adjacency @ layer(z))
        return self.output(self.gru(z)[0])


def build(work):
    torch.manual_seed(0)
    return {"stwga": Stwga, "ogg": Ogg}[work["model"]](
        work["width"], work["sizes"], work["classes"]
    )


def load(work, name):
    """Load values, codes and targets. The first two axes of each are windows and flows."""
    with np.load(f"{work['folder']}/{name}.npz") as arrays:
        return [torch.from_numpy(arrays[key]) for key in ("values", "codes", "targets")]


def loss_of(network, values, codes, targets):
    return nn.functional.cross_entropy(network(values, codes).flatten(0, 1), targets.flatten())


def train(network, rows, work):
    """Train for one epoch, in as many steps as fedids takes."""
    optimiser = torch.optim.Adam(network.train().parameters(), work["learning_rate"], fused=True)
    order = torch.randperm(len(rows[0]), device=rows[0].device)
    for batch in order.tensor_split(-(-len(order) // work["batch_windows"])):
        optimiser.zero_grad()
        loss_of(network, *(part[batch] for part in rows)).backward()
        optimiser.step()


@torch.inference_mode()
def confusion(network, rows, classes):
    network.eval()
    counts = torch.zeros(classes**2, dtype=torch.int64)
    for values, codes, targets in zip(
        *(part.split(max(512 // part.shape[1], 1)) for part in rows), strict=True
    ):
        cells = targets * classes + network(values, codes).argmax(-1)
        counts += cells.flatten().bincount(minlength=classes**2)
    return counts.view(classes, classes).numpy()


def read_work(path):
    return json.loads(Path(path).read_text())


def save_round(work, number, state):
    """Save weights to be scored after the run. The file's time records when the round ended."""
    torch.save(dict(state), f"{work['scratch']}/round-{number}.pt")
