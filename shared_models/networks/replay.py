"""Replays a step as a CUDA graph, because small networks spend most time launching kernels."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

_WARM_UP_STEPS = 3
"""The steps run with each batch shape before its capture, so that libraries allocate workspaces."""
_MAX_GRAPHS = 64

_log = logging.getLogger(__name__)


class Replayer:
    """Captures ``step`` once for each batch shape and variant, and then replays it.

    ``step`` must use only tensors that stay in place, and must never wait for the GPU.
    """

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._seen: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._graphs_left = _MAX_GRAPHS

    def __call__(self, batch: Sequence[Tensor], variant: Hashable) -> None:
        key = (variant, *(tensor.shape for tensor in batch))
        with torch.cuda.device(self._device):
            if key not in self.graphs and self._seen[key] >= _WARM_UP_STEPS and self._graphs_left:
                self._capture(key, [tensor.clone() for tensor in batch])
            if key in self.graphs:
                graph, inputs = self.graphs[key]
                for fixed, tensor in zip(inputs, batch, strict=True):
                    fixed.copy_(tensor)
                graph.replay()
            else:
                self._seen[key] += 1
                self._on_own_stream(lambda: self._step(*batch))

    def _capture(self, key: Hashable, inputs: list[Tensor]) -> None:
        """Capturing runs nothing, so it changes no weight."""
        graph = torch.cuda.CUDAGraph()
        # No step leaves a result in the graphs' memory, so they can share it.
        pool = next((other.pool() for other, _ in self.graphs.values()), None)
        try:
            with (
                torch.cuda.stream(torch.cuda.current_stream()),  # restored even if capture fails
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
            ):
                self._step(*inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self._graphs_left = 0
            _log.warning("trains without CUDA graphs: %s", str(error).partition("\n")[0])
        else:
            self.graphs[key], self._graphs_left = (graph, inputs), self._graphs_left - 1

    def _on_own_stream(self, work: Callable[[], None]) -> None:
        current = torch.cuda.current_stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            work()
        current.wait_stream(self._stream)
