import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared_models.flows.splits import hold_out, hold_out_validation
from shared_models.util.errors import InputError
from tests.support import make_flows


def rng(seed=0):
    return np.random.default_rng(seed)


def test_a_random_split_takes_a_fifth_of_each_class():
    flows = make_flows(1011, label=[0] * 900 + [1] * 110 + [2])
    held = hold_out(flows, "random", 0.2, rng())
    assert np.bincount(flows.label[held], minlength=3).tolist() == [180, 22, 0]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 25)), min_size=1, max_size=150))
def test_a_grouped_split_keeps_copies_together_and_every_class_in_training(rows):
    label, fingerprint = np.array(rows).T
    flows = make_flows(len(rows), label=label, fingerprint=fingerprint.astype(np.uint64))
    held = hold_out(flows, "grouped", 0.3, rng())
    assert not set(fingerprint[held]) & set(fingerprint[~held])
    assert set(label[~held]) == set(label)


def test_one_huge_group_does_not_starve_the_held_out_rows():
    fingerprint = np.append(np.zeros(600), np.arange(1, 401)).astype(np.uint64)
    flows = make_flows(1000, label=[0] * 1000, fingerprint=fingerprint)
    assert {hold_out(flows, "grouped", 0.2, rng(seed)).sum() for seed in range(10)} == {200}


def test_a_time_split_goes_by_the_clock_and_not_by_the_file():
    time = rng().permutation(100).astype(float)
    held = hold_out(make_flows(100, time=time), "time", 0.2, rng())
    assert sorted(time[held]) == list(range(80, 100))


def test_a_time_split_needs_a_clock():
    with pytest.raises(InputError, match="no times"):
        hold_out(make_flows(10), "time", 0.2, rng())


def test_validation_by_time_leaves_most_of_a_late_class_in_training():
    flows = make_flows(100, label=[2] * 20 + [0] * 74 + [1] * 6, ordered=True)
    assert np.flatnonzero(hold_out_validation(flows, "time", 0.1, rng())).tolist() == [
        *range(18, 20),  # the class that ended before the cut gives its own latest rows
        *range(90, 94),
        99,
    ]
