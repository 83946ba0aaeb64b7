from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared_models.flows.host_counts import host_counts
from shared_models.flows.table import NO_HOST
from shared_models.util.errors import InputError
from tests.edge_client.ingest.reading.files import CLEAN, labelled_csv
from tests.support import make_flows

HOSTS = st.integers(NO_HOST, 3)
FLOWS = st.tuples(st.integers(0, 12), HOSTS, HOSTS, st.integers(0, 2), st.booleans())


def one_by_one(flows, seconds):
    for row, (time, source, destination, _) in enumerate(flows):
        if NO_HOST in (source, destination):
            yield [np.nan] * 6
            continue
        recent = [
            flow
            for other, flow in enumerate(flows)
            if (flow[0], other) <= (time, row)
            and time - flow[0] < seconds
            and NO_HOST not in flow[1:3]
        ]
        sent = [flow for flow in recent if flow[1] == source]
        received = [flow for flow in recent if flow[2] == destination]
        yield [
            len(sent),
            len(received),
            sum(flow[2] == destination for flow in sent),
            len({flow[2] for flow in sent}),
            len({flow[3] for flow in sent}),
            len({flow[1] for flow in received}),
        ]


@given(flows=st.lists(FLOWS, min_size=1, max_size=25), seconds=st.integers(1, 6))
def test_counts_match_counting_the_edge_s_own_flows_one_by_one(flows, seconds):
    time, source, destination, port, own = np.array(flows).T
    table = replace(
        make_flows(len(flows)).table,
        time=time.astype(float),
        source_host=source.astype(np.uint64),
        destination_host=destination.astype(np.uint64),
        destination_port=port.astype(np.int32),
    )
    expected = list(one_by_one([flow[:4] for flow in flows if flow[4]], seconds))
    counts = host_counts(table, np.flatnonzero(own), seconds)
    np.testing.assert_array_equal(counts, np.reshape(expected, (-1, 6)))


def test_counts_from_a_file(read_text):
    counts = host_counts(read_text(CLEAN), np.arange(5), 5 * 3600)
    assert counts[2].tolist() == [2, 2, 2, 1, 2, 1]


def test_counts_need_addresses_and_times(read_text):
    with pytest.raises(InputError, match="need addresses and times"):
        host_counts(read_text(labelled_csv(["benign"] * 3, range(3))), np.arange(3), 60)
