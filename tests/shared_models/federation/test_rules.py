"""The rules that merge weights: against Flower's, and against hostile updates."""

import numpy as np
import pytest
from flwr.serverapp.strategy import FedMedian, FedTrimmedAvg, MultiKrum
from flwr.supercore.differential_privacy import compute_clip_model_update
from hypothesis import given
from hypothesis import strategies as st

from shared_models.config.settings import Settings
from shared_models.federation.aggregation import vectors as arithmetic
from shared_models.federation.aggregation.limits import rescale_counts, row_cap
from shared_models.federation.aggregation.rules import refuse_unfit_rules
from shared_models.federation.flower import Message, new_message
from shared_models.federation.messages import Reply, Request, RoundStats
from shared_models.federation.phases.train import TRAIN
from shared_models.util.errors import InputError

ROBUST = ("clip", "median", "trimmed-mean", "multi-krum")
SIZE = 400
STEP = Settings().train.learning_rate


def merged(rule, replies, start=None):
    start = start or {"parameters": np.zeros(SIZE, np.float32)}
    request = Request(Settings(aggregator=rule), start, cloud_round=1)
    named = {f"n{number}": reply for number, reply in enumerate(replies)}
    return TRAIN.merge(request, request.settings.tier(of_edges=False), named)


def reply_of(update, rows=100, **buffers):
    return Reply(rows, {"parameters": np.float32(update)} | buffers, RoundStats(edges=1))


def honest_updates(count, rng):
    """About a step of Adam each, in about one direction."""
    return STEP * (1 + rng.normal(0, 0.5, (count, SIZE)))


@given(st.integers(5, 14), st.integers(0, 99))
def test_median_trimmed_mean_and_multi_krum_equal_flowers(count, seed):
    rng = np.random.default_rng(seed)
    replies = [reply_of(rng.normal(size=SIZE), int(rng.integers(100, 140))) for _ in range(count)]
    hostile = count // 4
    strategies = {
        "median": FedMedian(),
        "trimmed-mean": FedTrimmedAvg(beta=0.25),
        "multi-krum": MultiKrum(num_malicious_nodes=hostile, num_nodes_to_select=count - hostile),
    }
    for rule, strategy in strategies.items():
        asked = new_message(replies[0].to_content(), TRAIN.message_type, 1, "1", None)
        theirs, _ = strategy.aggregate_train(
            1, [Message(reply.to_content(), reply_to=asked) for reply in replies]
        )
        ours = merged(rule, replies).arrays["parameters"]
        np.testing.assert_allclose(ours, theirs["parameters"].numpy(), atol=1e-6)


def test_clipping_equals_flowers_at_twice_the_median_length():
    rng = np.random.default_rng(0)
    start = rng.normal(size=SIZE).astype(np.float32)
    updates = honest_updates(5, rng) * np.array([1, 1.2, 1.4, 4, 6])[:, None]
    limit, clipped = 2 * np.median(np.linalg.norm(updates, axis=1)), []
    for update in updates:
        compute_clip_model_update(weights := [start + update], [start], limit)
        clipped.append(weights[0])
    ours = merged("clip", [reply_of(start + u) for u in updates], {"parameters": start})
    np.testing.assert_allclose(ours.arrays["parameters"], np.mean(clipped, axis=0), atol=1e-6)
    assert not np.allclose(clipped[-1], start + updates[-1], atol=1e-4)


@pytest.mark.parametrize("rule", ROBUST)
@given(
    st.integers(3, 12),
    st.sampled_from([-1e9, -5, -1, 0, 5, 1e9]),
    st.sampled_from([1, 100, 10**15]),
    st.integers(0, 99),
)
def test_one_child_can_neither_turn_nor_stretch_the_update(rule, count, factor, rows, seed):
    updates = honest_updates(count, np.random.default_rng(seed))
    result = merged(rule, [reply_of(updates[0] * factor, rows), *map(reply_of, updates[1:])])
    assert 0.25 * STEP < result.arrays["parameters"].mean() < 2 * STEP
    assert result.rows <= 160 * count
    assert set(result.stats.stand_out) <= {"n0"}


def test_the_mean_trusts_all_but_names_the_odd_ones():
    updates = honest_updates(8, np.random.default_rng(0)) * np.array([-1, 50, *[1] * 6])[:, None]
    result = merged("mean", list(map(reply_of, updates)))
    np.testing.assert_allclose(result.arrays["parameters"], updates.mean(axis=0), atol=1e-7)
    assert "points against" in result.stats.stand_out.pop("n0")
    assert "far longer" in result.stats.stand_out.pop("n1")
    assert not result.stats.stand_out


def test_clipping_leaves_honest_updates_of_unequal_edges_alone():
    rows = np.array([200, 900, 3000, 6000, 8000])
    updates = honest_updates(5, np.random.default_rng(0)) * np.sqrt(rows / 128)[:, None]
    replies = [reply_of(update, int(n)) for update, n in zip(updates, rows, strict=True)]
    np.testing.assert_allclose(*(merged(r, replies).arrays["parameters"] for r in ("clip", "mean")))


def test_an_idle_child_of_two_does_not_hold_the_other_still():
    update = honest_updates(1, np.random.default_rng(0))[0]
    result = merged("clip", [reply_of(update), reply_of(0 * update)])
    np.testing.assert_allclose(result.arrays["parameters"], update / 2, rtol=1e-6)


@pytest.mark.parametrize("rule", ROBUST)
@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("lie", [-1e20, 0, 1e20])
def test_no_child_can_make_a_variance_negative_or_huge(rule, count, lie):
    updates = honest_updates(count, np.random.default_rng(0))
    variances = [lie, *[1.0] * (count - 1)]
    replies = [reply_of(u, buffers=np.array([v])) for u, v in zip(updates, variances, strict=True)]
    start = {"parameters": np.zeros(SIZE, np.float32), "buffers": np.ones(1)}
    assert 0.5 < merged(rule, replies, start).arrays["buffers"][0] < 2


def test_rules_give_the_same_in_parts_as_at_once(monkeypatch):
    vectors = list(np.random.default_rng(0).normal(size=(7, 50)))
    whole = arithmetic.median(vectors), arithmetic.krum_choice(vectors, 2)
    monkeypatch.setattr(arithmetic, "_VALUES_AT_ONCE", 20)
    np.testing.assert_equal((arithmetic.median(vectors), arithmetic.krum_choice(vectors, 2)), whole)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=30))
def test_no_claim_counts_for_more_than_three_fifths_among_three_or_more(honest):
    most = row_cap([*honest, 10**18], 1)
    assert most >= max(honest)
    assert most <= 0.61 * (most + sum(honest))


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=30).filter(any), st.floats(0, 1))
def test_thinned_counts_keep_their_proportions_and_add_up(counts, share):
    counts = np.array(counts)
    fewer = rescale_counts(counts, total := int(share * counts.sum()))
    assert fewer.sum() == total
    assert fewer.min() >= 0
    assert np.abs(fewer - counts * (total / counts.sum())).max() <= 1.001


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"aggregator": "multi-krum"}, "needs 5 children in a round, and the cloud has 4"),
        ({"aggregation": {"gateways": "multi-krum"}}, "south has 4: set aggregation.gateways"),
        (
            {"aggregator": "median", "edge_share": 0.4},
            "needs 3 .* south has 4, of which edge_share draws 2",
        ),
        ({"aggregator": "median", "compression": "top-k"}, "mostly zero"),
    ],
)
def test_a_rule_that_cannot_work_says_so(settings, fault):
    refuse_unfit_rules(Settings(aggregator="median"), {"north": 5, "south": 4}, 4)
    with pytest.raises(InputError, match=fault):
        refuse_unfit_rules(Settings(**settings), {"north": 5, "south": 4}, 4)
