"""Only capture order has stretches, and samples keep rare classes and runs."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared_models.flows.table import NO_STRETCH
from shared_models.util.errors import InputError
from tests.edge_client.ingest.reading.files import (
    bursts,
    classes,
    labelled_csv,
    read,
    write,
)

RANDOM = np.random.default_rng(0)
CLOCK = np.arange(2000)
ORDERS = {
    "bursts in time": (bursts(2000), CLOCK, "capture"),
    "logged as flows end": (bursts(2000), CLOCK - RANDOM.exponential(20, 2000), "capture"),
    "unlabelled in time": ([""] * 2000, CLOCK, "capture"),
    "shuffled": (RANDOM.permutation(bursts(2000)), RANDOM.permutation(CLOCK), "shuffled"),
    "shuffled, no clock": (RANDOM.permutation(bursts(2000)), None, "shuffled"),
    "sorted by label": (sorted(bursts(2000)), None, "label-blocks"),
    "sorted by label, in time": (sorted(bursts(2000)), CLOCK, "label-blocks"),
    "bursts, no clock": (bursts(2000), None, "label-blocks"),
    "attacks mixed but apart": (["benign"] * 1000 + ["dos", "scan"] * 500, CLOCK, "label-blocks"),
}


@pytest.mark.parametrize("case", ORDERS)
def test_order(case, read_text):
    labels, times, order = ORDERS[case]
    table = read_text(labelled_csv(labels, times))
    assert table.order == order
    assert set(table.stretch.tolist()) == {0 if order == "capture" else NO_STRETCH}


def test_each_capture_is_its_own_stretch(tmp_path):
    for day in range(2):
        write(tmp_path / f"{day}.csv", labelled_csv(bursts(400), CLOCK[:400] + day))
    assert read(tmp_path).stretch.tolist() == [0] * 400 + [1] * 400


def test_a_file_for_each_class_is_label_blocks_however_each_is_timed(tmp_path):
    for name in ("benign", "scan"):
        write(tmp_path / f"{name}.csv", labelled_csv([name] * 400, CLOCK[:400]))
    table = read(tmp_path)
    assert (table.order, set(table.stretch.tolist())) == ("label-blocks", {NO_STRETCH})
    assert set(read(tmp_path / "benign.csv").stretch.tolist()) == {0}


def test_a_sample_is_seeded_and_keeps_a_rare_class_whole(read_text):
    text = labelled_csv(np.random.default_rng(0).permutation(bursts(5000) + ["worm"] * 7))
    whole, sample = read_text(text), read_text(text, max_rows=300)
    assert (len(sample), Counter(classes(sample))["worm"]) == (300, 7)
    np.testing.assert_array_equal(sample.numeric, whole.numeric[sample.source_row])
    moved = read_text(text + "\n", max_rows=300)
    assert moved.source_row.tolist() == sample.source_row.tolist()
    assert read_text(text, max_rows=300, seed=1).source_row.tolist() != sample.source_row.tolist()
    with pytest.raises(InputError, match="cannot keep all 3 classes"):
        read_text(text, max_rows=2)


def test_a_sample_of_a_capture_is_runs_that_break_at_gaps(read_text):
    labels = bursts(10_000)
    labels[7777] = "worm"
    sample = read_text(labelled_csv(labels, range(10_000)), max_rows=1200)
    assert (sample.order, len(sample), "worm" in classes(sample)) == ("capture", 1200, True)
    np.testing.assert_array_equal(np.diff(sample.stretch) == 0, np.diff(sample.source_row) == 1)
    assert np.median(np.bincount(sample.stretch)) >= 100


@given(max_rows=st.integers(4, 700), seed=st.integers(0, 9), timed=st.booleans())
def test_any_sample_has_its_size_and_every_class(tmp_path_factory, max_rows, seed, timed):
    labels = ["worm", *bursts(600), "bot"]
    text = labelled_csv(labels, range(602) if timed else None)
    path = write(tmp_path_factory.getbasetemp() / "sampled.csv", text)
    sample = read(path, max_rows=max_rows, seed=seed)
    assert len(sample) == min(max_rows, 602)
    assert (np.diff(sample.source_row) > 0).all()
    assert set(classes(sample)) == set(labels)
