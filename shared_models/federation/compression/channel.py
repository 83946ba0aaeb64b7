"""The two ends of a hop.

Up, a child sends its update, and adds what the code lost to its next one. Down, the parent keeps
the view of the weights that its children have, and sends the step from there towards its own; so
that error is fed back too. A child that lacks the view gets it whole, with the very same bits.
"""

import hashlib
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from shared_models.config.settings import Codec, Tier
from shared_models.federation.compression.codecs import Floats, decode, encode
from shared_models.federation.compression.error_feedback import ErrorFeedback
from shared_models.federation.compression.payload import PAYLOAD, unwrap, wrap
from shared_models.federation.compression.replies import pack_reply
from shared_models.federation.flower import RecordDict
from shared_models.federation.messages import Arrays, Reply, Request
from shared_models.federation.phases import TRAIN, Phase
from shared_models.util.errors import RunError

LACKS_THE_VIEW = "lacks the weights that the difference is from"
_STEPS_KEPT = 3
"""For children that missed rounds. More of them would outweigh the whole view."""


class _Step(NamedTuple):
    start: str
    end: str
    parts: Arrays


class ParentChannel:
    def __init__(self, folder: Path | None = None) -> None:
        self._memory = ErrorFeedback(folder and folder / "down")
        self._steps: deque[_Step] = deque(maxlen=_STEPS_KEPT)
        self._held: dict[str, str] = {}
        """The view that each child last answered to."""
        self._offered: str | None = None

    def offer(self, phase: Phase, request: Request, tier: Tier) -> Callable[[str], RecordDict]:
        """Gives the content for each child."""
        self._offered = None
        if not tier.compresses:
            content = request.to_content()
            return lambda child: content
        note: dict[str, Any] = request.config() | {"reply-as": tier.up}
        exact, view = dict(request.arrays), None
        if "parameters" in exact:
            view = self._view(phase, request, tier.down)
            self._offered = note["view"] = _digest(view)
            del exact["parameters"]

        @cache
        def content_from(held: str | None) -> RecordDict:
            if view is not None and (steps := self._steps_between(held, note["view"])) is not None:
                numbered = {str(number): parts for number, parts in enumerate(steps)}
                return wrap(note | {"steps": len(steps)}, {"exact": exact} | numbered)
            return wrap(note, {"exact": exact | ({} if view is None else {"parameters": view})})

        return lambda child: content_from(self._held.get(child))

    def taken_by(self, child: str) -> None:
        if self._offered is not None:
            self._held[child] = self._offered

    def forget(self, child: str) -> None:
        self._held.pop(child, None)

    def _view(self, phase: Phase, request: Request, codec: Codec) -> Floats:
        """After the last round it is exact: the threshold must be that of the stored model."""
        weights: Floats = request.arrays["parameters"]
        if request.trip:
            self._memory.clear()
        if request.trip or codec == "none":
            return weights
        # A round's validation has the weights that the next round starts from.
        number = request.cloud_round
        place = (number, request.gateway_round) if phase is TRAIN else (number + 1, 1)
        view = weights
        if (last := self._memory.before(request.spec, place)) is not None:
            parts = encode(weights - last, codec, request.settings.compress.top_share)
            view = last + decode(parts, len(last))
            step = _Step(_digest(last), _digest(view), parts)
            if not self._steps or self._steps[-1][:2] != step[:2]:
                self._steps.append(step)
        self._memory.keep(request.spec, place, view)
        return view

    def _steps_between(self, start: str | None, end: str) -> list[Arrays] | None:
        path = []
        for step in self._steps:
            if step.start == start != end:
                start = step.end
                path.append(step.parts)
        return path if start == end else None


class ChildChannel:
    """Answers in the form that it is asked in."""

    def __init__(self, folder: Path | None = None) -> None:
        self._memory = ErrorFeedback(folder and folder / "up")
        self._view: Floats | None = None

    def open(
        self, phase: Phase, content: RecordDict
    ) -> tuple[Request, Callable[[Reply], RecordDict]]:
        """The request, and the function that makes content of its reply."""
        if PAYLOAD not in content:
            return Request.from_content(content), Reply.to_content
        note, groups = unwrap(content)
        arrays = groups.get("exact", {})
        if "view" in note:
            view = arrays.get("parameters", self._view)
            for number in range(note.get("steps", 0)):
                view = self._stepped(view, groups[str(number)])
            if view is None or _digest(view) != note["view"]:
                raise RunError(LACKS_THE_VIEW)
            self._view = arrays["parameters"] = view
        request = Request.of(note, arrays)
        if request.trip:
            self._memory.clear()

        def seal(reply: Reply) -> RecordDict:
            update = self._update(request, reply, note["reply-as"]) if phase is TRAIN else None
            return pack_reply(reply, note["reply-as"], update)

        return request, seal

    @staticmethod
    def _stepped(view: Floats | None, parts: Arrays) -> Floats | None:
        try:
            return None if view is None else view + decode(parts, len(view))
        except ValueError:  # its view is of another network
            return None

    def _update(self, request: Request, reply: Reply, codec: Codec) -> Arrays:
        update = reply.arrays["parameters"] - request.arrays["parameters"]
        if codec == "none":
            return encode(update, codec)
        place = (request.cloud_round, request.gateway_round)
        if (unsent := self._memory.before(request.spec, place)) is not None:
            update += unsent
        parts = encode(update, codec, request.settings.compress.top_share)
        self._memory.keep(request.spec, place, update - decode(parts, len(update)))
        return parts


def _digest(view: Floats) -> str:
    return hashlib.sha256(view.tobytes()).hexdigest()[:32]
