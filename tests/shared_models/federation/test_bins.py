import numpy as np
import pytest

from shared_models.federation.parent import Parent
from shared_models.federation.phases.bins import refine_bins
from tests.support import federation, make_flows, make_spec

ROWS, BINS = 4000, 8


def skewed_edges(flows):
    """Each has its own range of the first feature."""
    rank = flows.table.numeric[:, 0].argsort().argsort()
    holder = np.digitize(rank, [300, 1500])
    return {name: flows.where(holder == index) for index, name in enumerate("abc")}


def refined(flows, **encoding):
    spec = make_spec(flows, validation_share=0, encoding={"bins": BINS} | encoding)
    with federation(skewed_edges(flows), {"north": ["a", "b"], "south": ["c"]}) as grid:
        parent = Parent("cloud")
        return refine_bins(lambda *asked: parent.run_round(grid, *asked).reply, spec)


def rows_in_bins(spec, flows, column):
    values = spec.encoder.bind(flows)(np.arange(len(flows))).numeric[:, column]
    inner = spec.encoder.numeric[column].bin_edges[1:-1]
    return np.bincount(np.searchsorted(inner, values))


def test_the_bins_land_on_the_quantiles_of_the_pooled_rows():
    flows = make_flows(ROWS)
    spec = refined(flows)
    for column in range(len(spec.encoder.numeric)):
        assert rows_in_bins(spec, flows, column) == pytest.approx([ROWS / BINS] * BINS, abs=3)


def test_they_part_values_that_the_survey_cannot_tell_apart():
    flows = make_flows(ROWS)
    flows.table.numeric[:3000, 0] = np.repeat([10, 10.001, 10.002], 1000)

    def parts_them(spec):
        values = spec.encoder.bind(flows)(np.array([0, 1000, 2000])).numeric[:, 0]
        edges = np.array(spec.encoder.numeric[0].bin_edges)
        # The network sees how far through each bin a value is.
        filled = np.clip((values[:, None] - edges[:-1]) / np.diff(edges), 0, 1)
        return np.abs(np.diff(filled, axis=0)).max(axis=1).min() > 0.5

    assert parts_them(refined(flows))
    assert not parts_them(refined(flows, bin_passes=0))
