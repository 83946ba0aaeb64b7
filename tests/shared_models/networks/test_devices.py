"""Cards are mocked, with the words that PyTorch has for each fault."""

import warnings

import pytest
import torch

from shared_models.networks import devices
from shared_models.networks.devices import choose_device
from shared_models.util.errors import InputError

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)"
OLD_CARD = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def cards(monkeypatch):
    def forget():
        devices._working_gpu.cache_clear()
        devices._warn_once.cache_clear()

    def put_in(count, *, error=None, warning=None):
        def device_count():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return count

        def ones(size, device):
            if error:
                raise RuntimeError(error)
            return torch.zeros(size)

        forget()
        monkeypatch.setattr(torch.cuda, "device_count", device_count)
        monkeypatch.setattr(torch, "ones", ones)

    yield put_in
    forget()


def test_gpus_are_shared_out_among_workers(cards):
    cards(2)
    assert [str(choose_device("auto", n)) for n in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert choose_device("cpu").type == "cpu"


def test_a_box_without_a_card_uses_the_cpu_and_says_nothing(cards, caplog):
    cards(0, warning="Can't initialize NVML")
    assert (choose_device("auto").type, caplog.messages) == ("cpu", [])
    with pytest.raises(InputError, match="no CUDA device"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("count", "fault", "cause"),
    [
        (1, {"error": f"{OLD_DRIVER}. Please update your GPU driver"}, OLD_DRIVER),
        (0, {"warning": f"CUDA initialization: {OLD_DRIVER}. Please update"}, OLD_DRIVER),
        (1, {"error": f"{OLD_CARD}\nFor debugging consider passing"}, OLD_CARD),
    ],
)
def test_a_card_that_does_not_work_gives_the_cpu_and_one_line(cards, caplog, count, fault, cause):
    cards(count, **fault)
    assert (choose_device("auto", worker=1).type, caplog.messages) == ("cpu", [])
    assert {choose_device("auto").type for _ in range(2)} == {"cpu"}
    [line] = caplog.messages
    assert line.startswith("uses the CPU") and f"({cause});" in line
    with pytest.raises(InputError, match="or use --device cpu") as refusal:
        choose_device("cuda")
    assert cause in str(refusal.value)
