import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shared_models.config.settings import WindowSettings
from shared_models.flows.table import NO_STRETCH
from shared_models.flows.windows import LONGEST_WINDOW, cut_windows
from tests.support import make_flows


def spans(flows, **settings):
    groups = cut_windows(flows, WindowSettings(**settings))
    return sorted((int(w[0]), int(w[-1]) + 1) for group in groups for w in group.positions())


def times_scored(flows, settings):
    scored = [group.positions()[group.scored()] for group in cut_windows(flows, settings)]
    return np.bincount(np.concatenate(scored), minlength=len(flows))


def test_windows_of_100_flows_start_every_50_and_the_last_ends_with_the_flows():
    assert spans(make_flows(230, ordered=True), mode="flows") == [
        (0, 100),
        (50, 150),
        (100, 200),
        (130, 230),
    ]


def test_windows_of_10_seconds_start_every_5_and_skip_a_quiet_spell():
    flows = make_flows(7, ordered=True, time=np.array([0, 4, 6, 11, 16, 900, 903.0]))
    assert spans(flows, mode="seconds") == [(0, 3), (2, 4), (3, 5), (5, 7)]


def test_a_flood_within_one_second_is_cut_into_bounded_windows():
    flows = make_flows(5000, ordered=True, time=np.zeros(5000))
    assert max(end - start for start, end in spans(flows, mode="seconds")) == LONGEST_WINDOW
    assert (times_scored(flows, WindowSettings(mode="seconds")) == 1).all()


@given(
    st.lists(st.tuples(st.integers(1, 40), st.booleans()), min_size=1, max_size=6),
    st.sampled_from(["flows", "seconds"]),
    st.integers(1, 8),
    st.integers(0, 99),
)
def test_no_window_crosses_a_stretch_and_each_flow_is_scored_once(files, mode, stride, seed):
    stretch = np.concatenate(
        [
            np.full(rows, n if timed else NO_STRETCH, np.int32)
            for n, (rows, timed) in enumerate(files)
        ]
    )
    whole = make_flows(len(stretch), seed=seed, ordered=True, stretch=stretch)
    flows = whole.where(np.random.default_rng(seed).random(len(whole)) < 0.8)
    settings = WindowSettings(mode=mode, flows=8, stride=stride, stride_seconds=stride)
    for group in cut_windows(flows, settings):
        inside = flows.stretch[group.positions()]
        assert (inside == inside[:, :1]).all()
        assert group.length == 1 or (inside != NO_STRETCH).all()
    assert (times_scored(flows, settings) == 1).all()


def test_timed_files_of_one_class_each_are_label_blocks_and_get_no_windows():
    label = np.repeat([0, 1, 2], 50)
    flows = make_flows(150, label=label, stretch=label.astype(np.int32), order="label-blocks")
    assert {end - start for start, end in spans(flows, mode="flows")} == {1}
