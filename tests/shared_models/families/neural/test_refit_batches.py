import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared_models.families.neural.refit_batches import FEWEST_BATCH_ROWS, BatchSampler, class_rates
from tests.support import make_flows, make_spec

WINDOWS = [
    {"mode": "single"},
    {"mode": "flows", "flows": 10, "stride": 4},
    {"mode": "seconds", "seconds": 4, "stride_seconds": 2},
]
FEDERATION = make_flows(2000, ordered=True)


def row_weights(batch, rows):
    return sum(np.bincount(p.positions.ravel(), p.weights.ravel(), rows) for p in batch)


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("window", WINDOWS, ids=lambda window: window["mode"])
def test_on_average_each_row_weighs_as_much_as_the_rate_of_its_class(window, scale):
    rng = np.random.default_rng(0)
    label = rng.choice([0, 1, 2, -1], 403, p=[0.8, 0.1, 0.02, 0.08])
    flows = make_flows(len(label), label=label, ordered=True)
    spec = make_spec(FEDERATION, window=window, refit={"batch_size": 400})
    sampler = BatchSampler(spec, flows, fewest_rows=1)
    draws = np.array([row_weights(sampler.draw(rng, scale), len(label)) for _ in range(400)])
    assert not draws[:, label < 0].any()
    assert (draws > 0).mean() < 0.9, "the batches are no samples"
    ratio = draws.mean(axis=0) / (scale * class_rates(spec)[label])
    assert ratio[label >= 0] == pytest.approx(1, abs=0.45)
    assert [ratio[label == target].mean() for target in range(3)] == pytest.approx(
        [1] * 3, abs=0.04
    )


@given(
    st.lists(st.integers(0, 150), min_size=2, max_size=2),
    st.sampled_from(WINDOWS),
    st.sampled_from([1, 10, 40]),
    st.integers(0, 99),
)
def test_a_batch_and_each_class_in_it_have_their_floor_of_rows(attacks, window, floor, seed):
    rng = np.random.default_rng(seed)
    label = rng.permutation(np.repeat([0, 1, 2], [400, *attacks]))
    flows = make_flows(len(label), label=label, ordered=True)
    spec = make_spec(FEDERATION, window=window, refit={"batch_size": 1})
    batch = BatchSampler(spec, flows, floor).draw(rng, scale=1)
    by_class = np.bincount(label[row_weights(batch, len(label)) > 0], minlength=3)
    assert ((by_class == 0) | (by_class >= floor)).all()
    assert not by_class[np.bincount(label, minlength=3) < floor].any()
    if window["mode"] == "single":
        assert (by_class > 0).tolist() == [rows >= floor for rows in (400, *attacks)]
    if min(attacks) >= floor:
        assert by_class.sum() >= FEWEST_BATCH_ROWS


def test_an_edge_without_labels_draws_nothing():
    sampler = BatchSampler(make_spec(FEDERATION), make_flows(99, label=[-1] * 99, ordered=True), 1)
    assert (sampler.rows, sampler.draw(np.random.default_rng(0), scale=1)) == (0, [])


def test_a_parent_cannot_shrink_a_batch_by_the_class_sizes_that_it_sends():
    flows = make_flows(1020, label=[0] * 1000 + [1] * 20)
    spec = make_spec(flows)
    rows = zip(spec.classes.members, (10**12, 1), strict=True)
    members = tuple(member.model_copy(update={"training_rows": n}) for member, n in rows)
    lone = (members[0], members[1].model_copy(update={"vouched_rows": 1}))
    spec = spec.model_copy(update={"classes": spec.classes.model_copy(update={"members": lone})})
    [batch] = BatchSampler(spec, flows, 10).draw(np.random.default_rng(0), scale=1)
    assert np.count_nonzero(batch.weights) >= FEWEST_BATCH_ROWS
