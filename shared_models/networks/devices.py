"""Where a network runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from shared_models.errors import InputError, RunError

_CPU_IS_FULL = "DefaultCPUAllocator"


def choose_device(wanted: str, worker: int = 0) -> torch.device:
    """``auto`` takes CUDA where there is one. Workers take the GPUs in turn."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise InputError(f"device is {wanted!r}, but should be 'auto', 'cpu' or 'cuda'")
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if gpus:
        return torch.device("cuda", worker % gpus)
    if wanted == "cuda":
        raise InputError("--device cuda was asked for, but PyTorch finds no CUDA device here")
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU is out of memory; use fewer --workers, a smaller --batch-size, or --device cpu"
        ) from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and _CPU_IS_FULL not in str(error):
            raise
        raise RunError(
            "out of memory; use fewer --workers, a smaller --batch-size, or --max-rows"
        ) from error
