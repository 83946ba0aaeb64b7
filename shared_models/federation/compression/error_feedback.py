"""What one end of a hop carries from round to round, on disk so that a restart changes nothing.

A round may be asked again after any crash, so each round's vector has a file of its own. Losing
one costs only a little accuracy or one whole message, and so no fault here stops a round.
"""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from shared_models.config.settings import CHANGEABLE_ON_RESUME
from shared_models.federation.compression.codecs import Floats
from shared_models.model.spec import ModelSpec
from shared_models.util.atomic import write_atomically

COMPRESSION_FOLDER = "compression"
Place = tuple[int, int]
"""A cloud round and a gateway round."""
_FORMAT_VERSION = 1
_ROUNDS_KEPT = 3
"""The cloud may ask for its round again after the next one's weights were validated."""


class ErrorFeedback:
    def __init__(self, folder: Path | None) -> None:
        """Without a folder it remembers nothing."""
        self._folder = folder

    def before(self, spec: ModelSpec, place: Place) -> Floats | None:
        files = self._files(_name_of(spec))
        if earlier := [known for known in files if known < place]:
            with suppress(OSError, SafetensorError, KeyError):
                return safetensors.numpy.load(files[earlier[-1]].read_bytes())["vector"]
        return None

    def keep(self, spec: ModelSpec, place: Place, vector: Floats) -> None:
        if self._folder is None:
            return
        run = _name_of(spec)
        files = self._files(run) | {place: self._folder / f"{run}.{place[0]}.{place[1]}"}
        places = sorted(known for known in files if known <= place)
        last_of_each = list({known[0]: known for known in places}.values())
        needed = {files[known] for known in places[-2:] + last_of_each[-_ROUNDS_KEPT:]}
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(files[place], safetensors.numpy.save({"vector": vector}))
            for path in set(self._folder.iterdir()) - needed:
                path.unlink()

    def clear(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _files(self, run: str) -> dict[Place, Path]:
        files = {}
        for path in self._folder.glob(f"{run}.*.*") if self._folder else ():
            with suppress(ValueError):
                cloud_round, gateway_round = map(int, path.name.split(".")[1:])
                files[cloud_round, gateway_round] = path
        return dict(sorted(files.items()))


def _name_of(spec: ModelSpec) -> str:
    run = spec.model_dump_json(exclude={"settings": CHANGEABLE_ON_RESUME})
    return f"v{_FORMAT_VERSION}-{hashlib.sha256(run.encode()).hexdigest()[:16]}"
