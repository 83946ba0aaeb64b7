import json

import pytest

from edge_client.ingest.formats.bad_lines import BadLines
from edge_client.ingest.formats.containers import find_files
from edge_client.ingest.live.chunks import CHUNK_BYTES, LineCutter
from edge_client.ingest.live.log_reader import LogReader
from edge_client.ingest.live.parsing import FlowParser
from edge_client.ingest.planning import make_plan
from shared_models.config.read_options import ReadOptions
from shared_models.flows.table import Schema
from tests.sensors import FIELDS, benign, zeek_header, zeek_lines

SCHEMA, OPTIONS, FLOWS = Schema(("orig_pkts",), ()), ReadOptions(), benign(6)
ROWS = zeek_lines(FLOWS).replace("\t", ",").splitlines(keepends=True)
ARFF = "@relation flows\n" + "".join(f"@attribute {name} string\n" for name in FIELDS) + "@data\n"
TEXTS = {
    "zeek": [zeek_header(), *zeek_lines(FLOWS).splitlines(keepends=True)],
    "json": [json.dumps(flow) + "\n" for flow in FLOWS],
    "csv": [",".join(FIELDS) + "\r\n", *(row.replace("\n", "\r\n") for row in ROWS)],
    "arff": [ARFF.replace("orig_pkts string", "orig_pkts numeric"), *ROWS],
}


def as_file(path, bad):
    [part] = make_plan(find_files([path]), OPTIONS, SCHEMA, None, for_scoring=True).parts
    return FlowParser(part.source, part.layout, SCHEMA, OPTIONS, bad).parse_file(part.member)


def as_stream(path, bad):
    """As a pipe and a followed log are read."""
    cutter, reader, text = LineCutter(), LogReader("log", SCHEMA, OPTIONS, bad), path.read_bytes()
    chunks = [cutter.cut(text[at : at + CHUNK_BYTES]) for at in range(0, len(text), CHUNK_BYTES)]
    for chunk in filter(None, [*chunks, cutter.finish()]):
        yield from (parsed for _, parsed in reader.read(chunk))


@pytest.mark.parametrize("read", [as_file, as_stream])
@pytest.mark.parametrize("name", TEXTS)
def test_a_long_line_is_skipped_and_counted_once_wherever_it_stands(tmp_path, name, read):
    first, second, *others = TEXTS[name]
    long = ['{"' + "x" * size for size in (2_200_000, 1_100_000, 3_500_000, 2_000_000)]
    text = [long[0], "\n", first, long[1], "\n", second, long[2], "\n", *others, long[3]]
    (path := tmp_path / "log").write_bytes("".join(text).encode())
    batches = list(read(path, bad := BadLines()))
    packets = [value for parsed in batches for value in parsed.features.numeric[:, 0]]
    assert packets == [flow["orig_pkts"] for flow in FLOWS]
    assert bad.count == 4
    assert "line 1: longer than the limit" in bad.first_cause


def test_a_quote_that_stays_open_past_the_limit_costs_one_line(tmp_path):
    header, *rows = TEXTS["csv"]
    (path := tmp_path / "log").write_text(header + rows[0] + '"' + rows[1] + rows[2] * 25_000)
    batches = list(as_file(path, bad := BadLines()))
    assert (sum(len(parsed.times) for parsed in batches), bad.count) == (25_001, 1)
