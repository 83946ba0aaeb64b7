"""The run's page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import fedids
from tests.support import READ_CSV, write_csv

HOSTILE = "<img src=x onerror=document.title=1>"
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]

pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium on the PATH")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = write_csv(folder / "flows.csv", 1000, classes=("benign", "flood", HOSTILE))
    return fedids.simulate(data=data, out=folder / "run", edges=4, rounds=3, **READ_CSV)


@pytest.mark.parametrize("width", [1200, 360])
def test_the_page_shows_the_run_and_needs_nothing_else(run, width):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)
        page = browser.new_page(viewport={"width": width, "height": 800})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(run.report.as_uri())

        assert [url for url in fetched if not url.startswith("data:")] == [run.report.as_uri()]
        assert page.locator("#headline b").first.inner_text() == f"{run.test.macro_f1:.2%}"
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
        assert HOSTILE in page.locator("#per-class tbody th").all_inner_texts()
        supports = page.locator("#per-class tbody td:last-child").all_inner_texts()
        assert sum(map(int, supports)) == run.test.rows
        assert page.locator("#confusion tbody td").first.inner_text() == str(
            run.test.confusion[0][0]
        )
        assert page.locator("#holdings tbody tr").count() == 4
        assert "no time order" in page.locator("#audit").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
