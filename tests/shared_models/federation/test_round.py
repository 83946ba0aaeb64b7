import subprocess
import sys
import time
from concurrent.futures import Future

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg
from hypothesis import given
from hypothesis import strategies as st

from shared_models.config.settings import Settings
from shared_models.federation.apps import client_app
from shared_models.federation.flower import Array, Message, new_context
from shared_models.federation.grid import NodeGrid
from shared_models.federation.messages import Reply, Request
from shared_models.federation.parent import Parent
from shared_models.federation.phase import Phase
from shared_models.federation.phases.train import TRAIN
from shared_models.federation.round import QuorumError
from shared_models.networks.building import build_network
from shared_models.networks.weights import read_weights
from tests.support import at_once, deliver_to, make_edge, make_flows, make_spec

REQUEST = Request(
    Settings(aggregator="mean"), {"parameters": np.zeros(4, np.float32)}, cloud_round=1
)


def reply_of(value, rows=10, shape=4, dtype=np.float32):
    return Reply(rows, {"parameters": np.full(shape, value, dtype)})


def answering(reply):
    return deliver_to(lambda phase, request: reply)


def train_round(nodes, request=REQUEST, deadline=None):
    grid = NodeGrid(nodes)
    return Parent("cloud").run_round(grid, TRAIN, request, deadline).reply


def garbled(message):
    content = reply_of(9).to_content()
    content["arrays"]["parameters"] = Array("float32", (4,), "numpy.ndarray", b"\x93NUMPY")
    return at_once(Message(content, reply_to=message))


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (answering(reply_of(np.nan)), "NaN"),
        (answering(reply_of(np.inf)), "infinity"),
        (answering(reply_of(9, shape=1)), "wrong shape"),
        (answering(reply_of(9, dtype=np.float64)), "wrong type"),
        (answering(reply_of(9, rows=-5)), "negative weight"),
        (answering(reply_of(9, rows=float("nan"))), "whole number"),
        (answering(Reply(10)), "other arrays"),
        (deliver_to(lambda phase, request: 1 / 0), "ZeroDivisionError"),
        (garbled, "sent "),
        (lambda message: Future(), "deadline"),
    ],
)
def test_a_bad_reply_is_left_out_and_named(bad, reason):
    nodes = {"a": answering(reply_of(1, rows=30)), "b": bad, "c": answering(reply_of(5))}
    merged = train_round(nodes, deadline=0.1)
    assert merged.arrays["parameters"].tolist() == [2, 2, 2, 2]
    assert merged.rows == 40
    assert list(merged.stats.left_out) == ["b"]
    assert reason in merged.stats.left_out["b"]


def test_a_round_below_its_quorum_fails_and_says_why():
    nodes = {"a": answering(reply_of(1)), "b": answering(reply_of(np.nan)), "c": garbled}
    with pytest.raises(QuorumError, match=r"1 of 3 .* quorum is 2 \(b: sent NaN"):
        train_round(nodes)


def test_a_late_reply_does_not_count_in_the_next_round():
    held = []

    def one_round_late(message):
        future = Future()
        future.set_running_or_notify_cancel()
        held.append((message, future))
        if len(held) == 2:
            held[0][1].set_result(Message(reply_of(100).to_content(), reply_to=held[0][0]))
        return future

    grid = NodeGrid({"prompt": answering(reply_of(1)), "slow": one_round_late})
    for _ in range(2):
        started = time.monotonic()
        merged = Parent("cloud").run_round(grid, TRAIN, REQUEST, 0.05).reply
        assert time.monotonic() - started >= 0.05
        assert merged.arrays["parameters"].tolist() == [1, 1, 1, 1]


@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=12).filter(any), st.integers(0, 99))
def test_a_mean_of_means_is_the_mean(rows, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(len(rows), 4)).astype(np.float32)
    replies = [Reply(n, {"parameters": value}) for n, value in zip(rows, values, strict=True)]
    cut = rng.integers(1, len(rows))

    def mean(replies):
        tier = REQUEST.settings.tier(of_edges=False)
        return TRAIN.merge(REQUEST, tier, {str(n): reply for n, reply in enumerate(replies)})

    tiered = mean([mean(replies[:cut]), mean(replies[cut:])]).arrays["parameters"]
    assert tiered.dtype == np.float32
    np.testing.assert_allclose(tiered, np.average(values, axis=0, weights=rows), atol=1e-6)


def test_a_phase_adds_up_counts_that_need_not_total_its_rows():
    phase = Phase(message_type="query.counts", rows="training", answer=None, reply=None)
    replies = {
        "a": Reply(100, {"counts": np.array([3, 0, 4])}),
        "b": Reply(70, {"counts": np.array([0, 500, 1])}),
    }
    total = phase.merge(REQUEST, REQUEST.settings.tier(of_edges=True), replies)
    assert (total.rows, total.arrays["counts"].tolist()) == (170, [3, 500, 5])


def test_the_mean_equals_flowers_fedavg_on_the_same_replies():
    spec = make_spec(make_flows(500), aggregator="mean", stwga={"norm": "batch"})
    request = Request(spec, read_weights(build_network(spec)), cloud_round=1)
    replies = []

    def recorded(name, rows):
        deliver = deliver_to(make_edge(name, make_flows(rows, seed=rows)).answer)

        def deliver_and_record(message):
            future = deliver(message)
            replies.append(future.result())
            return future

        return deliver_and_record

    ours = train_round({f"edge-{n}": recorded(f"edge-{n}", n) for n in (40, 300, 900)}, request)
    theirs, _ = FedAvg().aggregate_train(1, replies)
    for name, array in ours.arrays.items():
        np.testing.assert_allclose(array, theirs[name].numpy(), atol=1e-6)
        assert not np.allclose(array, request.arrays[name])


def test_an_unforeseen_error_does_not_carry_the_nodes_data_up():
    def leak(phase, request):
        raise KeyError("10.1.2.3")

    grid = NodeGrid({})
    message = grid.create_message(REQUEST.to_content(), TRAIN.message_type, 1, "1")
    reason = client_app(leak, [TRAIN])(message, new_context()).error.reason
    assert "KeyError" in reason
    assert "10.1.2.3" not in reason


def test_flowers_telemetry_is_off_even_if_flower_was_imported_first():
    program = (
        "import os; os.environ['FLWR_TELEMETRY_ENABLED'] = '1'\n"
        "from flwr.supercore import telemetry\n"
        "import shared_models.federation.flower\n"
        "print(telemetry.FLWR_TELEMETRY_ENABLED, os.environ['FLWR_DISABLE_UPDATE_CHECK'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0 1\n"
