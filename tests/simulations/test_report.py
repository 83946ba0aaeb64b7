"""The run's page, in a real browser."""

import re
from base64 import b64decode

import pytest

import fedids
from tests.support import READ_CSV, SHORT_REFIT, opened_page, write_csv

HOSTILE = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = write_csv(folder / "flows.csv", 1000, classes=("benign", "flood", HOSTILE))
    return fedids.simulate(
        data=data, out=folder / "run", edges=4, rounds=3, **READ_CSV | SHORT_REFIT
    )


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_shows_the_run_and_needs_nothing_else(run, width):
    with opened_page(run.report, width) as page:
        assert page.locator("#headline b").first.inner_text() == f"{run.test.macro_f1:.2%}"
        assert page.locator("img").count() == 3
        assert HOSTILE in page.locator("#per-class tbody th").all_inner_texts()
        supports = page.locator("#per-class tbody td:last-child").all_inner_texts()
        assert sum(map(int, supports)) == run.test.rows
        assert page.locator("#confusion tbody td").first.inner_text() == str(
            run.test.confusion[0][0]
        )
        assert page.locator("#holdings tbody tr").count() == 4
        assert "no time order" in page.locator("#audit").inner_text()


def test_each_learning_curve_goes_on_through_the_refit(run):
    charts = re.findall(r"data:image/svg\+xml;base64,([\w+/=]+)", run.report.read_text())
    assert len(charts) == 3
    for chart in map(b64decode, charts):
        assert b"cloud round" in chart and b"refit round trip" in chart
