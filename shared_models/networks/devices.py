"""Chooses the device that a network runs on, and explains its faults."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from shared_models.util.errors import InputError, RunError

_CPU_ALLOCATION_ERROR = "DefaultCPUAllocator"
_REMEDY = "check that the card is free, and that its driver and this build of PyTorch fit it"

_log = logging.getLogger(__name__)


def choose_device(wanted: str, worker: int | None = None) -> torch.device:
    """Return the device to use. ``auto`` is CUDA if it works, and workers take the GPUs in turn.

    If a GPU cannot be used, the main process logs the reason once, and its workers do not.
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
    """Return a GPU that works, or the reason why it fails. Both are None if there is no card.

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
    reasons = (str(warning.message).partition("CUDA initialization: ")[2] for warning in caught)
    return None, next(map(_first_sentence, filter(None, reasons)), None)


def _first_sentence(text: str) -> str:
    return re.split(r"\.\s|\n", text.strip())[0]


@cache
def _warn_once(text: str) -> None:
    _log.warning("%s", text)


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes a millisecond
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16. Emulating it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Turn PyTorch's out-of-memory errors into RunError on a GPU, and MemoryError on the CPU."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU is out of memory; lower `batch_size` or set `device` to cpu,"
            " and in a simulation lower `workers`"
        ) from error
    except RuntimeError as error:
        if _CPU_ALLOCATION_ERROR in str(error):
            raise MemoryError from error
        raise
