import pytest

from tests.edge_client.ingest.reading.files import read, write


@pytest.fixture
def read_text(tmp_path):
    """Saves text or bytes as ``flows.csv``, and reads it."""
    return lambda content, **options: read(write(tmp_path / "flows.csv", content), **options)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, for tests that change how a file is read. Gives its folder of tables."""
    monkeypatch.setenv("FEDIDS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tables"
