"""A log that comes in batches gets the windows and counts of the whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared_models.config.settings import WindowSettings
from shared_models.flows import host_counts as counting
from shared_models.flows import windows
from tests.support import make_flows

GAPS = st.lists(st.sampled_from([0, 0, 0, 0.5, 1, 3, -2, 40]), min_size=1, max_size=120)
CUTS = st.lists(st.integers(1, 120), max_size=10)
SETTINGS = st.sampled_from([{"mode": "flows", "flows": 7, "stride": 3}, {"mode": "seconds"}])


def spans(groups):
    return sorted(
        (int(s + c), int(s), g.length)
        for g in groups
        for s, c in zip(g.starts, g.context, strict=True)
    )


@given(GAPS, CUTS, SETTINGS, st.booleans())
def test_windows(gaps, cuts, settings, flush):
    times, settings = 1000 + np.cumsum(gaps, dtype=float), WindowSettings(**settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "LONGEST_WINDOW", 8)
        expected = spans(
            windows.cut_windows(make_flows(len(times), ordered=True, time=times), settings)
        )
        running, groups = windows.RunningWindows(settings), []
        for batch in np.split(times, sorted(cuts)):
            running.add(batch)
            groups += running.take_ready(flush=flush)
        groups += running.take_ready(flush=True)
    scored = np.concatenate([group.positions()[group.scored()] for group in groups])
    assert scored.tolist() == list(range(len(times)))
    assert flush or spans(groups) == expected
    assert len(times) - running.first <= 16


@given(GAPS, CUTS)
def test_host_counts(gaps, cuts):
    rng, times = np.random.default_rng(0), 1000 + np.cumsum(gaps, dtype=float)
    source, destination = rng.integers(4, size=(2, len(times))).astype(np.uint64)
    contacts = counting.Contacts(
        times, source, destination, rng.integers(3, size=len(times), dtype=np.int32)
    )
    fields = dict(
        zip(("time", "source_host", "destination_host", "destination_port"), contacts, strict=True)
    )
    rows = np.arange(len(times))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counting, "CLOCK_FLOWS", 4)
        patch.setattr(counting, "_MAX_RECENT_FLOWS", 9)
        expected = counting.host_counts(
            make_flows(len(times), ordered=True, **fields).table, rows, 5
        )
        running = counting.RunningHostCounts(5)
        found = [running.add(contacts.take(batch)) for batch in np.split(rows, sorted(cuts))]
    np.testing.assert_array_equal(np.concatenate(found), expected)
