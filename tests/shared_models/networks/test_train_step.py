"""Each fast path against the plain one."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from shared_models.federation.messages import Request
from shared_models.federation.phases.train import TRAIN
from shared_models.networks import training
from shared_models.networks.building import build_network
from shared_models.networks.devices import has_bfloat16, translate_memory_errors
from shared_models.networks.train_step import TrainStep
from shared_models.networks.training import train_step_for
from shared_models.networks.weights import read_weights, write_weights
from shared_models.util.errors import RunError, explain_out_of_memory
from tests.support import link_installed, make_edge, make_flows, make_spec

FLOWS = make_flows(400, ordered=True)
WINDOW = {"flows": 10, "stride": 5}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def batches(spec, device="cpu"):
    encoded = spec.encoder.bind(FLOWS)(FLOWS.rows)
    arrays = (*encoded, spec.classes.targets(FLOWS))
    return list(
        zip(
            *(torch.from_numpy(a).unflatten(0, (10, 4, 10)).to(device) for a in arrays), strict=True
        )
    )


def losses(step, spec, device="cpu"):
    found = []
    for rate in (3e-3, 1e-3):
        step.start_round(rate, offsets=torch.tensor([0, rate * 100, 0]))
        for batch in batches(spec, device):
            step(*batch)
        found.append(step.mean_loss())
    return found


@pytest.mark.parametrize("model", ["stwga", "ogg"])
def test_a_stepper_that_is_reused_is_a_fresh_adamw_each_time(model):
    spec = make_spec(FLOWS, model=model, window=WINDOW)
    ours, theirs = build_network(spec), build_network(spec)
    losses(TrainStep(ours, 3, weight_decay=0.1), spec)
    for rate in (3e-3, 1e-3):
        optimiser = torch.optim.AdamW(theirs.parameters(), rate, weight_decay=0.1, fused=True)
        for numeric, codes, targets in batches(spec):
            optimiser.zero_grad()
            logits = theirs(numeric, codes).flatten(0, 1) + torch.tensor([0, rate * 100, 0])
            (
                torch.nn.functional.cross_entropy(logits, targets.flatten(), reduction="sum") / 40
            ).backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("settings", [{"preset": "paper"}, {}, {"model": "ogg"}], ids=str)
def test_bfloat16_learns_as_float32_does(settings, device):
    spec = make_spec(FLOWS, window=WINDOW, **settings)

    def run(bfloat16):
        network = build_network(spec).to(device)
        return losses(TrainStep(network, 3, weight_decay=0, bfloat16=bfloat16), spec, device)

    # Without the hardware, only PyTorch's own kernels take bfloat16.
    with torch.backends.mkldnn.flags(enabled=has_bfloat16(torch.device("cpu"))):
        plain, fast = run(False), run(True)
    assert fast != plain
    assert fast == pytest.approx(plain, abs=0.08)


@pytest.mark.parametrize(
    ("settings", "hardware", "expected"),
    [
        ({"preset": "paper"}, True, "bfloat16"),
        ({"preset": "paper"}, False, "float32"),
        ({}, True, "float32"),
        ({"train": {"precision": "bfloat16"}}, False, "float32"),
    ],
)
def test_bfloat16_is_used_only_with_the_hardware(settings, hardware, expected, monkeypatch):
    monkeypatch.setattr(training, "has_bfloat16", lambda device: hardware)
    assert (
        training.precision_on(torch.device("cpu"), make_spec(FLOWS, **settings).settings)
        == expected
    )


@needs_cuda
@pytest.mark.parametrize("model", ["stwga", "ogg"])
def test_replayed_steps_are_the_plain_ones(model):
    spec = make_spec(FLOWS, model=model, window=WINDOW)
    replayed, plain = (
        TrainStep(build_network(spec).cuda(), 3, weight_decay=0.1, proximal_mu=0.1)
        for _ in range(2)
    )
    plain._replayer = None
    assert losses(replayed, spec, "cuda") == pytest.approx(losses(plain, spec, "cuda"), abs=0.01)
    assert len(replayed._replayer.graphs) == 1


@pytest.mark.parametrize("model", ["stwga", "ogg"])
def test_a_step_stays_on_its_device_and_reads_nothing_back(model):
    """The meta device holds no values, so a stray tensor or a read fails, as in a graph."""
    spec = make_spec(FLOWS, model=model, window=WINDOW, train={"proximal_mu": 0.1})
    weights, network = read_weights(build_network(spec)), build_network(spec).to("meta")
    write_weights(network, weights)
    step = train_step_for(network, spec)
    step.start_round(1e-3, offsets=torch.ones(3))
    step(*batches(spec, "meta")[0])
    assert {parameter.grad.device.type for parameter in network.parameters()} == {"meta"}


class Greedy(torch.nn.Linear):
    def forward(self, flows):
        if self.training:
            torch.empty(1 << 60, dtype=torch.uint8, device=flows.device)
        return super().forward(flows)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_running_out_of_memory_says_what_to_do(device):
    spec, edge = make_spec(FLOWS, model="own:Greedy"), make_edge("edge", FLOWS, Greedy, device)
    with pytest.raises(RunError, match="out of memory; lower `batch_size`"):
        edge.answer(TRAIN, Request(spec, read_weights(build_network(spec, Greedy)), 1))


@pytest.mark.parametrize("error", [MemoryError, torch.OutOfMemoryError])
def test_the_advice_on_memory_names_no_flag_as_an_edge_lacks_those_of_a_simulation(error):
    with pytest.raises(RunError) as raised, explain_out_of_memory(), translate_memory_errors():
        raise error
    assert "`batch_size`" in str(raised.value)
    assert "--" not in str(raised.value)


def test_a_step_does_not_import_pytorch_s_compiler():
    script = """
import sys, torch
from shared_models.networks.base import Network
from shared_models.networks.train_step import TrainStep

class Linear(Network):
    def forward(self, numeric, codes):
        return self.inputs(numeric)

step = TrainStep(Linear(torch.nn.Linear(2, 2)), 2, weight_decay=0)
step.start_round(0.1)
step(torch.ones(1, 1, 2), None, torch.tensor([[0]]))
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[3])


def test_the_network_benchmark_runs_with_only_torch_and_numpy(tmp_path):
    link_installed(["torch", "numpy"], tmp_path)
    command = [sys.executable, "-S", "-m", "benchmarks.networks", "--edges=1", "--steps=1"]
    environment = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[3]}", "USER": "anyone"}
    assert subprocess.check_output(command, env=environment, text=True).count("float32") == 3
