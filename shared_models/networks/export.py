"""Exports a trained network to ONNX, and checks the export against PyTorch."""

import io
import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from shared_models.flows.encoder import Encoded, Encoder
from shared_models.flows.table import Rows
from shared_models.model.onnx_session import INPUTS, OUTPUT, OnnxSession
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import ExportError
from shared_models.networks.base import Network

_OPSET = 18
_BATCH_SIZES = (1, 7, 1024)
_TOLERANCE = 1e-3


class _OverWindows(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, numeric: Tensor, codes: Tensor, positions: Tensor) -> Tensor:
        return self.network.forward_windows(numeric, codes, positions)


def export_onnx(network: Network, spec: ModelSpec) -> bytes:
    """Export a network that is on the CPU. Raises ExportError if that fails or changes scores."""
    module, rng = _OverWindows(network).eval(), np.random.default_rng(0)
    example = _as_tensors(_synthetic_flows(spec.encoder, 6, rng), np.arange(6).reshape(2, 3))
    flows, windows = {0: "flows"}, {0: "windows", 1: "length"}
    file = io.BytesIO()
    try:
        # The tracing exporter takes a fraction of a second, and the newer one many seconds.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                module,
                example,
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=_OPSET,
                input_names=list(INPUTS),
                output_names=[OUTPUT],
                dynamic_axes=dict(
                    zip((*INPUTS, OUTPUT), (flows, flows, windows, windows), strict=True)
                ),
            )
        exported = OnnxSession(file.getvalue())
        # Rounding can break a near tie between neighbours, so only a repeated mismatch counts.
        fault = _find_mismatch(module, exported, spec, rng) and _find_mismatch(
            module, exported, spec, rng
        )
    except Exception as error:  # a user's network may fail in any way
        fault = f"{error}".strip().partition("\n")[0][:300] or type(error).__name__
    if fault:
        raise ExportError(f"{spec.settings.model} cannot be exported to ONNX: {fault}")
    return file.getvalue()


def _find_mismatch(
    module: nn.Module, exported: OnnxSession, spec: ModelSpec, rng: np.random.Generator
) -> str | None:
    for case, flows, positions in _test_cases(spec, rng):
        with torch.inference_mode():
            expected = module(*_as_tensors(flows, positions)).numpy()
        found = exported(flows, positions)
        if found.shape != expected.shape or not np.allclose(
            found, expected, rtol=_TOLERANCE, atol=_TOLERANCE
        ):
            return f"it gives other scores than PyTorch on {case}"
    return None


def _test_cases(spec: ModelSpec, rng: np.random.Generator) -> Iterator[tuple[str, Encoded, Rows]]:
    window = spec.settings.window
    length = window.flows if window.spans_flows else 1
    flows = _synthetic_flows(spec.encoder, max(_BATCH_SIZES), rng)
    for size in _BATCH_SIZES:
        yield f"a batch of {size}", flows.take(slice(size)), np.arange(size)[:, None]
    copies = flows.take(rng.integers(3, size=4 * length))
    yield "duplicate flows", copies, np.arange(4 * length).reshape(4, length)
    if window.spans_flows:
        for size in sorted({2, min(7, length), length - 1}):
            yield f"a window of only {size} flows", flows.take(slice(size)), np.arange(size)[None]
        overlapping = np.array([[0], [1], [24]]) + np.arange(length)
        yield "overlapping windows", flows.take(slice(length + 24)), overlapping


def _synthetic_flows(encoder: Encoder, rows: int, rng: np.random.Generator) -> Encoded:
    """Draw scaled values and categories at random, because the cloud has no real flows."""
    numeric = rng.standard_normal((rows, len(encoder.numeric)), np.float32)
    sizes = np.array([len(feature.keys) + 1 for feature in encoder.categorical], np.int64)
    return Encoded(numeric, rng.integers(sizes, size=(rows, len(sizes))))


def _as_tensors(flows: Encoded, positions: Rows) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, (*flows, positions)))
