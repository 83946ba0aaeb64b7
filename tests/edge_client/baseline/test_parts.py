import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_client.baseline.activity import DecayingCounts, FlowClock, combine_keys
from edge_client.baseline.distances import MISMATCH, Embedding, choose_examples, nearest_distances
from edge_client.baseline.sample import draw_weights

SEEDS = st.integers(0, 1000)


def random_places(rng, count):
    numbers = rng.standard_normal((count, 4)).astype(np.float32)
    return Embedding(numbers, rng.integers(3, size=(count, 2)).astype(np.uint32))


@given(SEEDS, st.integers(1, 20), st.sampled_from([1, 100, 1e5]))
def test_counts_are_the_faded_sums_however_the_log_is_cut(seed, batches, gap):
    rng = np.random.default_rng(seed)
    keys, counted = combine_keys(rng.integers(5, size=200)), rng.random(200) < 0.7
    clock, counts = rng.exponential(gap, 200).cumsum(), DecayingCounts(600)
    parts = np.array_split(np.arange(200), batches)
    found = np.concatenate([counts.add(keys[p], clock[p], counted[p]) for p in parts])
    earlier = np.tri(200) * (keys[:, None] == keys) * counted
    expected = (earlier * np.exp(-np.abs(clock[:, None] - clock) / 600)).sum(axis=1) * counted
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_forged_sources_neither_add_to_a_count_nor_wipe_one_out():
    counts = DecayingCounts(600)
    for turn in range(20):
        keys = combine_keys(np.concatenate([[0, 0], 1 + np.arange(50_000) + turn * 50_000]))
        found = counts.add(keys, np.zeros(len(keys)), np.ones(len(keys), bool))
    assert (found[1], found[2:].max()) == pytest.approx((40, 1))


@pytest.mark.parametrize("wrong", [slice(100, 101), slice(100, 400), slice(100, None)])
@pytest.mark.parametrize("by", [4e8, -1.7e9])
def test_the_clock_goes_on_after_wrong_times(wrong, by):
    clock, times = FlowClock(), 1.8e9 + np.arange(2000.0)
    times[wrong] += by
    steps = np.diff(np.concatenate([clock.advance(part) for part in np.array_split(times, 7)]))
    assert steps.min() >= 0 and np.isclose(steps, 1).sum() >= 1990


@given(SEEDS, st.integers(1, 600), st.integers(1, 600))
def test_the_nearest_distance_is_the_literal_one(seed, count, known):
    rng = np.random.default_rng(seed)
    flows, examples = random_places(rng, count), random_places(rng, known)
    ours, theirs = flows.keys[:, None], examples.keys
    squares = np.square(flows.numbers[:, None] - examples.numbers).sum(axis=2)
    squares += MISMATCH**2 * ((ours != theirs) & (ours != 0) & (theirs != 0)).sum(axis=2)
    np.testing.assert_allclose(
        nearest_distances(flows, examples), squares.min(axis=1) ** 0.5, atol=5e-3
    )


@given(SEEDS)
def test_a_cover_keeps_a_lone_flow_among_thousands(seed):
    flows = random_places(np.random.default_rng(seed), 2000)
    flows.numbers[77] += 9
    chosen = choose_examples(flows, 100)
    assert len(set(chosen)) == 100 and 77 in chosen
    assert nearest_distances(flows, flows.take(chosen)).max() <= 2.9


@given(SEEDS)
def test_thinning_keeps_counts_a_quiet_device_and_the_odd_flows(seed):
    rng = np.random.default_rng(seed)
    device = np.concatenate([np.full(30, 1), np.full(10_000, 2), 3 + np.arange(10_000 + seed)])
    novelty = np.where(device > 2, 5, rng.exponential(0.15, len(device)))
    novelty[100:120] = 1.5
    sample = pl.DataFrame(
        {
            "keys": np.column_stack([device, np.ones((len(device), 2))]).astype(np.uint32),
            "behaviour": device > 2,
            "novelty": novelty,
        }
    ).with_columns(weight=1.0, is_attack=False)
    weights = draw_weights(sample, 4000)
    assert np.count_nonzero(weights) == 4000
    assert np.count_nonzero(weights[:30]) >= 12 and np.count_nonzero(weights[100:120]) >= 15
    assert weights[device > 2].sum() == pytest.approx(10_000 + seed, rel=0.1)
