"""The two ends of a compressed hop, both with error feedback.

A child sends its update, and adds what the codec lost to its next one. A parent tracks the
*reference weights*, which are those that its children have, and sends the step from there towards
its own weights. A child that lacks the reference weights gets them whole, with the very same bits.
The spec likewise goes only to a child that lacks it.
"""

import hashlib
from collections import deque
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from shared_models.config.settings import Codec, Tier
from shared_models.federation.absence import Cause, ReplyError
from shared_models.federation.compression.codecs import Floats, decode, encode
from shared_models.federation.compression.error_feedback import ErrorFeedback
from shared_models.federation.compression.payload import EXACT, is_compressed, pack, unpack
from shared_models.federation.compression.replies import encode_reply
from shared_models.federation.flower import ConfigRecord, RecordDict
from shared_models.federation.messages import SPEC, Reply, Request
from shared_models.federation.phase import Phase
from shared_models.model.weights import PARAMETERS, Arrays

_REFERENCE, _SPEC_DIGEST, _STEPS, _REPLY_CODEC = "reference", "spec-digest", "steps", "reply-as"
"""Keys in a compressed request's header."""
_KEEPS_NOTHING = "keeps-nothing"
"""Marks the reply of a child that will have forgotten the request by the next one."""
_STEPS_KEPT = 3
"""For children that missed rounds. More steps would be larger than the whole weights."""


class _Step(NamedTuple):
    """From one set of reference weights to the next, each named by its digest."""

    start: str
    end: str
    parts: Arrays


class _Held(NamedTuple):
    """The digests of what a child has from earlier requests."""

    spec: str | None = None
    reference: str | None = None


class ParentChannel:
    def __init__(self, folder: Path | None = None) -> None:
        self._references = ErrorFeedback(folder and folder / "down")
        self._steps: deque[_Step] = deque(maxlen=_STEPS_KEPT)
        self._held_by: dict[str, _Held] = {}
        self._sent = _Held()

    def encode(self, phase: Phase, request: Request, tier: Tier) -> Callable[[str], RecordDict]:
        """Returns a function that gives the message's content for each child."""
        self._sent = _Held()
        if not (tier.compresses or phase.codec):
            content = request.to_content()
            return lambda child: content
        header: dict[str, Any] = request.header() | {_REPLY_CODEC: tier.up}
        exact, reference = dict(request.arrays), None
        codec = phase.codec(request.settings) if phase.codec else "none"
        lossy = {name: encode(exact.pop(name), codec) for name in phase.lossy_arrays}
        if SPEC in header:
            header[_SPEC_DIGEST] = _digest_of_text(header[SPEC])
        if exact.pop(PARAMETERS, None) is not None:
            reference = self._next_reference(phase, request, tier.down)
            header[_REFERENCE] = _digest(reference)
        sent = self._sent = _Held(header.get(_SPEC_DIGEST), header.get(_REFERENCE))

        @cache
        def content_for(held: _Held) -> RecordDict:
            own = {k: v for k, v in header.items() if k != SPEC or held.spec != sent.spec}
            groups = {EXACT: exact} | lossy
            if reference is None:
                return pack(own, groups)
            if (steps := self._steps_between(held.reference, header[_REFERENCE])) is None:
                return pack(own, groups | {EXACT: exact | {PARAMETERS: reference}})
            numbered = {str(number): parts for number, parts in enumerate(steps)}
            return pack(own | {_STEPS: len(steps)}, groups | numbered)

        return lambda child: content_for(self._held_by.get(child, _Held()))

    def confirm(self, child: str, reply: RecordDict) -> None:
        """Notes that the child has answered the last request, and so has what that carried."""
        if _KEEPS_NOTHING not in reply:
            sent, held = self._sent, self._held_by.get(child, _Held())
            self._held_by[child] = _Held(sent.spec or held.spec, sent.reference or held.reference)

    def forget(self, child: str) -> None:
        """The child's next request will be complete."""
        self._held_by.pop(child, None)

    def _next_reference(self, phase: Phase, request: Request, codec: Codec) -> Floats:
        """After the last round it is exact, since the threshold must be that of the saved model."""
        weights: Floats = request.arrays[PARAMETERS]
        if request.is_final:
            self._references.clear()
        if request.is_final or codec == "none":
            return weights
        position = (request.cloud_round, request.gateway_round)
        if phase.rows != "training":  # a round validates the weights that the next one starts from
            position = (request.cloud_round + 1, 1)
        reference = weights
        if (last := self._references.before(request.spec, position)) is not None:
            parts = encode(weights - last, codec, request.settings.compress.top_share)
            reference = last + decode(parts, len(last))
            step = _Step(_digest(last), _digest(reference), parts)
            if not self._steps or self._steps[-1][:2] != step[:2]:
                self._steps.append(step)
        self._references.save(request.spec, position, reference)
        return reference

    def _steps_between(self, start: str | None, end: str) -> list[Arrays] | None:
        path = []
        for step in self._steps:
            if step.start == start != end:
                start = step.end
                path.append(step.parts)
        return path if start == end else None


class ChildChannel:
    """Compresses a reply only if the request was compressed, and as that request asks."""

    def __init__(self, folder: Path | None = None, *, is_long_lived: bool = True) -> None:
        """A channel that lasts for one message says so, and its parent then leaves nothing out."""
        self._residuals, self._is_long_lived = (
            ErrorFeedback(folder and folder / "up"),
            is_long_lived,
        )
        self._reference: Floats | None = None
        self._spec = ""

    def receive(
        self, phase: Phase, content: RecordDict
    ) -> tuple[Request, Callable[[Reply], RecordDict]]:
        """Returns the request, and a function that turns its reply into a message's content."""
        if not is_compressed(content):
            return Request.from_content(content), Reply.to_content
        header, groups = unpack(content)
        arrays = groups.get(EXACT, {})
        arrays |= {
            name: decode(groups[name], groups[name]["values"].size) for name in phase.lossy_arrays
        }
        if _SPEC_DIGEST in header:
            self._spec = header.setdefault(SPEC, self._spec)
            if _digest_of_text(self._spec) != header[_SPEC_DIGEST]:
                raise ReplyError("lacks the run's spec", Cause.NO_REFERENCE)
        if _REFERENCE in header:
            reference = arrays.get(PARAMETERS, self._reference)
            for number in range(header.get(_STEPS, 0)):
                reference = _take_step(reference, groups[str(number)])
            if reference is None or _digest(reference) != header[_REFERENCE]:
                reason = "lacks the weights that the difference is from"
                raise ReplyError(reason, Cause.NO_REFERENCE)
            self._reference = arrays[PARAMETERS] = reference
        request, codec = Request.from_header(header, arrays), header[_REPLY_CODEC]
        if request.is_final:
            self._residuals.clear()

        def encode_update(update: Floats) -> Arrays:
            return self._with_error_feedback(request, update, codec)

        def content_of(reply: Reply) -> RecordDict:
            content = encode_reply(reply, phase, request, codec, encode_update)
            if not self._is_long_lived:
                content[_KEEPS_NOTHING] = ConfigRecord()
            return content

        return request, content_of

    def _with_error_feedback(self, request: Request, update: Floats, codec: Codec) -> Arrays:
        if codec == "none":
            return encode(update, codec)
        position = (request.cloud_round, request.gateway_round)
        if (residual := self._residuals.before(request.spec, position)) is not None:
            update = update + residual
        parts = encode(update, codec, request.settings.compress.top_share)
        self._residuals.save(request.spec, position, update - decode(parts, len(update)))
        return parts


def _take_step(reference: Floats | None, parts: Arrays) -> Floats | None:
    try:
        return None if reference is None else reference + decode(parts, len(reference))
    except ValueError:  # the reference weights are of another model
        return None


def _digest(weights: Floats) -> str:
    return hashlib.sha256(weights.tobytes()).hexdigest()[:32]


@lru_cache(maxsize=4)
def _digest_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
