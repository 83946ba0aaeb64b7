import shutil

import pytest

from tests.sensors import train_on, with_scans, write_zeek


@pytest.fixture(scope="session")
def site_logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    return [write_zeek(folder / f"{n}.log", with_scans(800, seed=n), labelled=True) for n in (1, 2)]


@pytest.fixture(scope="session")
def trained(tmp_path_factory, site_logs):
    return train_on(tmp_path_factory.mktemp("trained"), site_logs)


@pytest.fixture
def run(trained, tmp_path):
    """A run folder of the test's own, with a model that knows scans."""
    return shutil.copytree(trained, tmp_path / "run")
