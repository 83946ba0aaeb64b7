import io
import json

from rich.console import Console

import fedids
from fedids.inspect_view import print_audit
from tests import support
from tests.edge_client.ingest.reading.files import CLEAN, HEADER, ROWS, lines, write


def shown(path, **options):
    screen = io.StringIO()
    print_audit(fedids.inspect(path, **options), Console(file=screen, width=200))
    return " ".join(screen.getvalue().split())


def test_json_holds_the_documented_keys(tmp_path):
    done = support.fedids("inspect", write(tmp_path / "flows.csv", CLEAN), "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert (found["format"], found["rows"], found["order"]) == ("csv", 5, "capture")
    assert found["classes"] == {"benign": 3, "Web - XSS": 2}
    assert found["features"] == ["dst_port", "duration", "bytes", "proto"]


def test_options_reach_the_reader(flows_csv):
    done = support.fedids("inspect", flows_csv, *support.READ_CSV_FLAGS, "--max-rows", 200)
    assert done.returncode == 0
    assert "Rows: 200" in done.stdout
    assert "flood" in done.stdout


def test_a_bad_file_is_one_line_and_status_2(tmp_path):
    done = support.fedids("inspect", write(tmp_path / "flows.csv", CLEAN[:-20]))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "flows.csv, line 6: the file is cut short" in done.stderr


def test_every_part_of_the_audit_is_shown(tmp_path):
    write(tmp_path / "a.csv", lines(HEADER, *ROWS * 20, ""))
    write(tmp_path / "b.csv", lines(HEADER, ROWS[0].replace("benign", "")))
    write(tmp_path / "notes.txt", "hello")
    text = shown(tmp_path)
    for part in (
        "Format: csv Rows: 101",
        "Duplicates: 95 (94.1%)",
        "Web - XSS attack 40 39.6%",
        "(no label) 1 1.0%",
        "a.csv shuffled 100",
        "empty rows skipped: 1",
        "address: src_ip, dst_ip",
        "dst_ip dropped 100.0%",
        "notes.txt: not a table",
    ):
        assert part in text


def test_names_from_a_file_cannot_steer_the_terminal(tmp_path):
    text = CLEAN.replace("Web - XSS", "[/red]\x1b[2J").replace("src_ip", "[bold]ip\x07")
    text = shown(write(tmp_path / "flows.csv", text))
    assert "[/red]?[2J" in text
    assert "[bold]ip?" in text
