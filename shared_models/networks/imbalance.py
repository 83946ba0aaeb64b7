"""Three remedies for class imbalance on an edge. Each sees only the training rows."""

import numpy as np
from numpy.typing import NDArray

from shared_models.flows.table import UNLABELLED
from shared_models.networks.blocks import Block

Counts = NDArray[np.int64]

_MAX_GROWTH = 20
"""SMOTE grows a class by at most this factor. More would only repeat the same few rows."""
_SMOTE_NEIGHBOURS = 5


def logit_offsets(local: Counts, overall: Counts, balance: float) -> NDArray[np.float64]:
    """The offsets that logit adjustment adds to the logits in the loss (Menon et al., 2021).

    The edge's own prior removes its label skew from what the network learns, so the updates of
    non-IID edges agree. The network keeps the federation's prior, flattened by ``balance``.
    """
    offsets: NDArray[np.float64] = np.log(local + 1.0) - (1 - balance) * np.log(overall + 1.0)
    return offsets


def class_weights(local: Counts, balance: float) -> NDArray[np.float64]:
    """Each class's weight in the loss. The weights average 1 over the edge's rows."""
    weights: NDArray[np.float64] = np.maximum(local, 1.0) ** -balance
    weights *= local.sum() / (weights * local).sum()
    return weights


def resample(block: Block, local: Counts, rng: np.random.Generator) -> Block:
    """Undersample large classes and SMOTE small ones, towards the edge's mean class size."""
    growth = np.minimum(local.sum() / np.count_nonzero(local) / np.maximum(local, 1), _MAX_GROWTH)
    if block.targets.shape[1] == 1:
        return _resample_flows(block, growth, rng)
    return _resample_windows(block, growth, rng)


def _resample_flows(block: Block, growth: NDArray[np.float64], rng: np.random.Generator) -> Block:
    from imblearn.under_sampling import RandomUnderSampler

    targets = block.targets[:, 0]
    classes, counts = np.unique(targets, return_counts=True)
    if len(classes) < 2:
        return block
    wanted = np.maximum(np.rint(counts * growth[classes]).astype(np.int64), 1)
    sampler = RandomUnderSampler(
        sampling_strategy=dict(zip(classes, np.minimum(wanted, counts), strict=True)),
        random_state=_sklearn_seed(rng),
    )
    kept, _ = sampler.fit_resample(np.arange(len(targets))[:, None], targets)
    parts = [block.take(kept[:, 0])]
    for target, missing in zip(classes, wanted - counts, strict=True):
        if missing > 0:
            real = targets == target
            numeric, codes = _synthesise(block.numeric[real, 0], block.codes[real, 0], missing, rng)
            parts.append(Block(numeric[:, None], codes[:, None], np.full((missing, 1), target)))
    joined = Block(*map(np.concatenate, zip(*parts, strict=True)))
    return joined.take(rng.permutation(len(joined.targets)))


def _resample_windows(block: Block, growth: NDArray[np.float64], rng: np.random.Generator) -> Block:
    """Repeat or drop whole windows. Synthetic rows have no time, so they replace repeated rows."""
    # A window grows by the mean growth of its flows. UNLABELLED indexes the appended 0.
    wanted = np.append(growth, 0)[block.targets].sum(axis=1)
    wanted /= (block.targets != UNLABELLED).sum(axis=1)
    repeats = (wanted + rng.random(len(wanted))).astype(np.int64)
    # Undersampling must not lose a window that holds a rare class.
    holds_rare = np.append(growth > 1, False)[block.targets].any(axis=1)
    repeats = np.maximum(repeats, holds_rare)
    if not repeats.any():
        return block
    source = np.repeat(np.arange(len(repeats)), repeats)
    is_repeat = np.append(False, source[1:] == source[:-1])
    grown = block.take(source)
    for target in np.flatnonzero(growth > 1):
        slots = (grown.targets == target) & is_repeat[:, None]
        if slots.any():
            real = block.targets == target
            grown.numeric[slots], grown.codes[slots] = _synthesise(
                block.numeric[real], block.codes[real], int(slots.sum()), rng
            )
    return grown.take(rng.permutation(len(source)))


def _synthesise(
    numeric: NDArray[np.float32], codes: NDArray[np.int64], count: int, rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Interpolate new rows between those of one class. A single row can only be repeated."""
    from imblearn.over_sampling import SMOTE, SMOTENC

    rows, width = numeric.shape
    if rows == 1 or width == 0:
        copies = rng.integers(rows, size=count)
        return numeric[copies], codes[copies]
    options = {
        "sampling_strategy": {0: rows + count},
        "k_neighbors": min(_SMOTE_NEIGHBOURS, rows - 1),
        "random_state": _sklearn_seed(rng),
    }
    categorical = list(range(width, width + codes.shape[1]))
    sampler = SMOTENC(categorical, **options) if categorical else SMOTE(**options)
    # The sampler needs a second class. This dummy row does not affect the new rows.
    features = np.hstack([numeric, codes])
    resampled, _ = sampler.fit_resample(
        np.vstack([features, features[:1]]), np.append(np.zeros(rows, np.int64), 1)
    )
    new = resampled[-count:]
    return new[:, :width].astype(np.float32), new[:, width:].astype(np.int64)


def _sklearn_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 31))
