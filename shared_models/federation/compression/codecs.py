"""Lossy codecs for arrays of floats. They leave many equal bytes, which the payload then packs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.config.settings import Codec
from shared_models.model.weights import Arrays

Floats = NDArray[np.float32]
_BLOCK = 256
"""This many values share a scale."""
_LEVELS = {"int8": 127, "top-k": 7}
"""The levels on each side of zero. The values that top-k keeps are all large, and need few."""


def encode(values: NDArray[Any], codec: Codec, top_share: float = 1) -> Arrays:
    flat, parts = values.astype(np.float32).ravel(), {}
    if codec == "none":
        return {"values": flat}
    if codec == "top-k":
        kept = np.zeros(len(flat), np.bool_)
        count = math.ceil(top_share * len(flat))
        kept[np.argsort(-np.abs(flat), kind="stable")[:count]] = True
        flat, parts = flat[kept], {"mask": np.packbits(kept)}
    scales = np.maximum.reduceat(np.abs(flat), np.arange(0, len(flat), _BLOCK))
    scales = np.maximum(scales / np.float32(_LEVELS.get(codec, 1)), np.finfo(np.float32).tiny)
    scaled = flat / np.repeat(scales, _BLOCK)[: len(flat)]
    coded = scaled.astype(np.float16) if codec == "fp16" else np.rint(scaled).astype(np.int8)
    return parts | {"values": coded, "scales": scales}


def decode(parts: Arrays, size: int) -> Floats:
    """Gives the same bits on every machine. Raises ValueError for parts of another size."""
    values = parts["values"].astype(np.float32).ravel()
    if "scales" in parts:
        if len(scales := parts["scales"].ravel()) != math.ceil(len(values) / _BLOCK):
            raise ValueError("scales that do not fit their values")
        with np.errstate(over="ignore", invalid="ignore"):  # the reply's check refuses these
            values *= np.repeat(scales.astype(np.float32), _BLOCK)[: len(values)]
    if "mask" not in parts:
        return values.reshape(size)
    whole = np.zeros(size, np.float32)
    whole[np.unpackbits(parts["mask"], count=size).astype(np.bool_)] = values
    return whole


def encode_gram(matrices: NDArray[Any], codec: Codec) -> Arrays:
    """Encodes sums of outer products as triangular factors, so rounding keeps them semidefinite."""
    values, vectors = np.linalg.eigh(matrices.astype(np.float64))
    roots = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT
    factors = np.linalg.qr(roots, mode="r")
    heights = np.maximum(np.abs(factors).max(axis=-1), 1e-20).astype(np.float32)
    rows, columns = np.triu_indices(matrices.shape[-1])
    return encode((factors / heights[..., None])[..., rows, columns], codec) | {"heights": heights}


def decode_gram(parts: Arrays, shape: tuple[int, ...]) -> Floats:
    rows, columns = np.triu_indices(shape[-1])
    factors = np.zeros(shape)
    triangles = decode(parts, math.prod(shape[:-2]) * len(rows))
    factors[..., rows, columns] = triangles.reshape(*shape[:-2], -1)
    with np.errstate(over="ignore", invalid="ignore"):
        factors *= parts["heights"].reshape(shape[:-1])[..., None]
        products: Floats = (factors.mT @ factors).astype(np.float32)
    return products
