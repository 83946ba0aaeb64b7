"""The benign flows that a node was calibrated on, kept so that each new model can be too."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import polars as pl

from edge_client.detection.flows import Flows, category_column
from edge_client.detection.judge import Judge
from edge_client.detection.scorer import encode
from shared_models.errors import InputError
from shared_models.flows.encoder import Encoding
from shared_models.flows.extraction.cells import distinct
from shared_models.flows.extraction.extractor import Features
from shared_models.model_site import ModelSite

_FOLDER = "calibration-flows"
_MOST_FLOWS = 1_000_000
_NUMBER, _CATEGORY = "number:", "category:"


class BenignSample:
    """A Parquet file for each batch, with features and times but no addresses."""

    def __init__(self, folder: Path, judge: Judge) -> None:
        self._folder, self._encoder = folder, judge.blueprint.encoder
        self._files: dict[str, int] = {}
        self._flows = 0

    def add(self, flows: Flows, file: str, *, in_order: bool) -> None:
        if self._flows >= _MOST_FLOWS:
            return
        numbers = [_NUMBER + feature.name for feature in self._encoder.numeric]
        categories = {
            category_column(at): _CATEGORY + feature.name
            for at, feature in enumerate(self._encoder.categorical)
        }
        frame = flows.facts.select("time", "attack", *categories).rename(categories)
        frame = frame.hstack(list(map(pl.Series, numbers, flows.numeric.T)))
        number = self._files.setdefault(file, len(self._files))
        name = f"{number:06}-{'ordered' if in_order else 'unordered'}-{self._flows:07}.parquet"
        frame.write_parquet(self._folder / name)
        self._flows += len(flows)


def sample_folder(site: ModelSite) -> Path:
    return site.calibration_file.with_name(_FOLDER)


@contextmanager
def sample_of(site: ModelSite, judge: Judge) -> Iterator[BenignSample]:
    """It replaces the node's sample if the block ends well."""
    folder = sample_folder(site)
    draft = folder.with_name(f".{_FOLDER}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        yield BenignSample(draft, judge)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def stored_sample(site: ModelSite, judge: Judge) -> Iterator[tuple[Iterator[Flows], bool]]:
    """For each file that the sample came from: its batches, and whether they are in order."""
    paths = sorted(sample_folder(site).glob("*.parquet"))
    for (_, order), parts in groupby(paths, lambda path: path.name.split("-")[:2]):
        yield (_read(path, judge) for path in parts), order == "ordered"


def _read(path: Path, judge: Judge) -> Flows:
    try:
        frame = pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is damaged") from error
    numbers, categories = (
        [n for n in frame.columns if n.startswith(p)] for p in (_NUMBER, _CATEGORY)
    )
    encoding = Encoding(
        judge.blueprint.encoder,
        [name.removeprefix(_NUMBER) for name in numbers],
        [name.removeprefix(_CATEGORY) for name in categories],
    )
    matrix = frame.select("time", *numbers).to_numpy()[:, 1:].astype("float32")
    features = Features(matrix, [distinct(frame[name]) for name in categories])
    return encode(encoding, features, frame.select("time", "attack"))
