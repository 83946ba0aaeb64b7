"""Small synthetic flows, and real federations of them inside the test's process."""

import shutil
import subprocess
import sys
from concurrent.futures import Future
from contextlib import contextmanager
from importlib.metadata import distribution

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

from edge_client.ingest.reading import read_flows
from shared_models.config.read_options import ReadOptions
from shared_models.flows.selection import Selection
from shared_models.flows.table import NO_STRETCH, FlowTable, Label, Schema, SourceFile

CLASSES = ("benign", "flood", "scan")
READ_CSV = {"label": "kind", "benign": ("benign",)}
READ_CSV_FLAGS = ("--label", "kind", "--benign", "benign")
SHORT_REFIT = {"refit": {"round_trips": 4}}
"""For tests of other things, since the default refit takes seconds even on a few rows."""
SHORT_REFIT_FLAG = "--set=refit.round_trips=4"
FEDIDS = (sys.executable, "-m", "fedids")


def make_flows(rows, *, seed=0, label=None, classes=CLASSES, ordered=False, services=20, **fields):
    """Classes that overlap a little. ``fields`` replace those of the table."""
    rng = np.random.default_rng(seed)
    label = rng.choice(3, rows, p=[0.6, 0.3, 0.1]) if label is None else np.asarray(label)
    numeric = rng.lognormal(2, 0.7, (rows, 6))
    numeric[:, 0] *= np.where(label == 1, 12, 1)
    numeric[:, 1] *= np.where(label == 2, 12, 1)
    order = "capture" if ordered else "shuffled"
    table = {
        "schema": Schema(tuple(f"size_{letter}" for letter in "abcdef"), ("proto", "service")),
        "numeric": numeric.astype(np.float32),
        "codes": rng.integers([2, services], size=(rows, 2)).astype(np.int32),
        "categories": (("tcp", "udp"), tuple(f"service{i}" for i in range(services))),
        "label": label.astype(np.int32),
        "labels": tuple(Label(name, name, name.lower() == "benign") for name in classes),
        "file": np.zeros(rows, np.int32),
        "files": (SourceFile("synthetic", "0", rows, order),),
        "source_row": np.arange(rows),
        "stretch": np.full(rows, 0 if ordered else NO_STRETCH, np.int32),
        "fingerprint": rng.integers(1 << 62, size=rows).astype(np.uint64),
        "order": order,
        "time": np.cumsum(rng.exponential(0.5, rows)) if ordered else None,
    }
    return Selection.whole(FlowTable(**table | fields))


def as_frame(flows):
    table = flows.table
    frame = pd.DataFrame(table.numeric, columns=table.schema.numeric)
    for column, name in enumerate(table.schema.categorical):
        frame[name] = np.array(table.categories[column])[table.codes[:, column]]
    return frame.assign(kind=[table.labels[index].name for index in table.label])


def write_csv(path, rows, **options):
    as_frame(make_flows(rows, **options)).to_csv(path, index=False)
    return path


def read_edges(files):
    """Edges as deployed ones are, each on its own CSV file."""
    from shared_models.deployment.node_config import EdgeOptions

    options, floor = ReadOptions(**READ_CSV), EdgeOptions().fewest_rows
    flows = {name: Selection.whole(read_flows([path], options)) for name, path in files.items()}
    return {
        name: deliver_to(make_edge(name, own, fewest_rows=floor).answer)
        for name, own in flows.items()
    }


def make_spec(flows, **settings):
    from shared_models.config.settings import Settings
    from shared_models.flows.survey import Survey
    from shared_models.model.spec import ModelSpec

    return ModelSpec.from_survey(
        Survey.of(flows, "edge"), Settings(**{"local_epochs": 1} | settings)
    )


def make_edge(name, flows, network=None, device="cpu", **options):
    from edge_client.edge import Edge
    from shared_models.families.plugins import Hardware, Plugins
    from shared_models.families.registry import Families

    families = Families(Plugins(network), Hardware(device, threads=1))  # as on every engine
    return Edge(name, flows, families, **options)


def at_once(reply):
    future = Future()
    future.set_result(reply)
    return future


def deliver_to(answer):
    """A real ClientApp around ``answer``, reached through serialised messages."""
    import threading

    from shared_models.families.registry import Families
    from shared_models.federation.apps import client_app
    from shared_models.federation.flower import from_bytes, new_context, to_bytes

    app = client_app(answer, Families().phases, reveal_errors=True)
    one_at_a_time = deliver_to.__dict__.setdefault("lock", threading.Lock())

    def deliver(message):
        with one_at_a_time:  # edges share torch's global generator
            reply = app(from_bytes(to_bytes(message)), new_context())
        return at_once(from_bytes(to_bytes(reply)))

    return deliver


@contextmanager
def federation(edges, gateways=None, folder=None):
    """The cloud's Grid. ``edges`` maps names to flows, or to anything that delivers."""
    from simulations.engines.tiers import cloud_grid

    nodes = {
        name: deliver_to(make_edge(name, edge).answer) if isinstance(edge, Selection) else edge
        for name, edge in edges.items()
    }
    with cloud_grid(nodes, gateways or {}, folder) as grid:
        yield grid


def train_federation(folder, edges, gateways=None, *, on_round=None, on_refit=None, **settings):
    """Run the cloud's ServerApp to its end; gives the model and the history."""
    from cloud_server.cloud import HISTORY_FILE, Cloud
    from cloud_server.history import History
    from shared_models.config.settings import Settings
    from shared_models.federation.flower import new_context
    from shared_models.model.folder import Model

    folder.mkdir(exist_ok=True)
    cloud = Cloud(
        Settings(**{"rounds": 2, "local_epochs": 1} | SHORT_REFIT | settings),
        folder,
        on_round=on_round or (lambda record: None),
        on_refit=on_refit or (lambda record: None),
    )
    with federation(edges, gateways, folder) as grid:
        cloud.server_app()(grid, new_context())
    return Model.load(folder), History(folder / HISTORY_FILE).read()


def need(*programs):
    """Skips the test without them. `.ci/run` installs every program that a test needs."""
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def fedids(*arguments, **options):
    command = [*FEDIDS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def read_until(stream, start):
    """Reads a running command's output up to the line that starts so."""
    seen = []
    for line in stream:
        if line.startswith(start):
            return
        seen.append(line)
    raise AssertionError("".join(seen))


@contextmanager
def opened_page(path, width):
    """In Chromium. The page must need no other file, show its images, and fit the width."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None) or pytest.skip("needs Chromium")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=offline)
        page = browser.new_page(viewport={"width": width, "height": 800})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        yield page


def weights_of(run_folder):
    return (run_folder / "model" / "weights.safetensors").read_bytes()


def link_installed(requirements, site):
    """What pip would put there, from this environment."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            package = distribution(requirement.name)
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(package.locate_file(top))
            link_installed(package.requires or (), site)
