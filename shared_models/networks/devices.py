"""Where a network runs, and in what precision."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from shared_models.util.errors import InputError, RunError

_CPU_IS_FULL = "DefaultCPUAllocator"
_REMEDY = "check that the card is free, and that its driver and this build of PyTorch fit it"

_log = logging.getLogger(__name__)


def choose_device(wanted: str, worker: int | None = None) -> torch.device:
    """``auto`` takes CUDA where it works. Workers take the GPUs in turn.

    Why a GPU is not used is said once, and not again by each worker.
    """
    if wanted not in ("auto", "cpu", "cuda"):
        raise InputError(f"device is {wanted!r}, but should be 'auto', 'cpu' or 'cuda'")
    gpu, fault = (None, None) if wanted == "cpu" else _working_gpu(worker or 0)
    if gpu is None and wanted == "cuda":
        problem = "finds no CUDA device here"
        if fault:
            problem = f"cannot use the GPU ({fault}); {_REMEDY}, or use --device cpu"
        raise InputError(f"--device cuda was asked for, but PyTorch {problem}")
    if fault and worker is None:
        _warn_once(f"uses the CPU, as PyTorch cannot use the GPU ({fault}); {_REMEDY}")
    return gpu or torch.device("cpu")


@cache
def _working_gpu(worker: int) -> tuple[torch.device | None, str | None]:
    """Or why there is none, unless the box just has no card.

    PyTorch also counts a card that is too old, or whose driver is, so this runs a kernel on it.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if gpus := torch.cuda.device_count():
                gpu = torch.device("cuda", worker % gpus)
                torch.ones(1, device=gpu).add(1).item()
                return gpu, None
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            return None, _first_sentence(str(error))
    # Without NVML, as on a Jetson, a bad driver gives no card and a warning.
    said = (str(warning.message).partition("CUDA initialization: ")[2] for warning in caught)
    return None, next(map(_first_sentence, filter(None, said)), None)


def _first_sentence(text: str) -> str:
    return re.split(r"\.\s|\n", text.strip())[0]


@cache
def _warn_once(text: str) -> None:
    _log.warning("%s", text)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """PyTorch has its own errors for a full GPU and a full CPU."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU is out of memory; use fewer --workers, a smaller --batch-size, or --device cpu"
        ) from error
    except RuntimeError as error:
        if _CPU_IS_FULL in str(error):
            raise MemoryError from error
        raise
