"""The cache is keyed by content, heals itself, and keeps within its size."""

import gc
import subprocess
import sys

import numpy as np
import pytest

from edge_client.ingest import planning, store
from shared_models.flows.table import Schema
from shared_models.util.errors import InputError
from tests.edge_client.ingest.reading.files import CLEAN, classes, column, contents, read, write

pytestmark = pytest.mark.usefixtures("own_cache")


def test_a_copy_of_a_file_is_not_parsed_again(tmp_path, monkeypatch):
    first = read(write(tmp_path / "a.csv", CLEAN))
    monkeypatch.delattr(planning, "make_plan")
    second = read(write(tmp_path / "b.csv", CLEAN))
    assert isinstance(second.numeric, np.memmap)
    assert (second.folder, second.findings) == (first.folder, first.findings)
    assert second.files[0].path == str(tmp_path / "b.csv")


def test_other_contents_options_or_descriptions_are_read_anew(read_text, tmp_path):
    assert column(read_text(CLEAN), "bytes")[0] == 120
    assert column(read_text(CLEAN.replace("120", "121")), "bytes")[0] == 121
    assert not read_text(CLEAN, benign="Web - XSS").labels[0].benign
    for name in ("One", "Two"):
        description = write(tmp_path / "own.yaml", f"name: {name}")
        assert read_text(CLEAN, description=description).findings.dataset == name


def test_labels_from_paths_follow_a_renamed_file(tmp_path):
    for name in ("scan", "flood"):
        assert classes(read(write(tmp_path / f"{name}.csv", CLEAN), label="@file"))[0] == name


def test_a_damaged_entry_is_rebuilt(read_text):
    expected, folder = contents(read_text(CLEAN)), read_text(CLEAN).folder
    gc.collect()
    (folder / "numeric.bin").write_bytes(b"1234")
    assert contents(read_text(CLEAN)) == expected


def test_a_refused_file_leaves_nothing(read_text, own_cache):
    with pytest.raises(InputError):
        read_text(CLEAN.replace("4200", "lots"))
    assert not list(own_cache.iterdir())


def test_a_full_cache_drops_only_tables_that_are_not_open(read_text, own_cache, monkeypatch):
    in_use = read_text(CLEAN)
    read_text(CLEAN.replace("120", "1"))
    gc.collect()
    monkeypatch.setenv("FEDIDS_CACHE_GB", "1e-9")
    newest = read_text(CLEAN.replace("120", "2"))
    assert set(own_cache.iterdir()) == {in_use.folder, newest.folder}


def test_a_cache_that_cannot_be_made_is_named(read_text, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDIDS_CACHE", str(write(tmp_path / "file", "") / "cache"))
    with pytest.raises(InputError, match="FEDIDS_CACHE"):
        read_text(CLEAN)


def test_saved_rows_open_as_a_table(read_text, tmp_path):
    store.save_table(read_text(CLEAN), tmp_path / "edge", np.array([1, 4]))
    table = read(tmp_path / "edge")
    assert (column(table, "bytes"), table.source_row.tolist()) == ([4200, 90], [1, 4])
    with pytest.raises(InputError, match="other features"):
        read(tmp_path / "edge", schema=Schema(("bytes",), ()))
    with pytest.raises(InputError, match="holds other files"):
        store.save_table(table, tmp_path)


def test_reading_imports_no_torch_and_a_cached_read_no_parser(tmp_path):
    script = (
        "import sys; from edge_client.ingest.reading import read_flows; read_flows(sys.argv[1:]);"
        "print(*sorted({'torch', 'flwr', 'pandas', 'polars'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, write(tmp_path / "a.csv", CLEAN)]
    loaded = [subprocess.check_output(command, text=True).split() for _ in range(2)]
    assert loaded == [["polars"], []]
