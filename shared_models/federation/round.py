"""One round between a parent and its children: collect the replies, then reduce them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from pydantic import ValidationError

from shared_models.config.settings import Tier
from shared_models.federation.absence import (
    INVALID_PREFIX,
    Absence,
    Cause,
    ReplyError,
    absence_in,
)
from shared_models.federation.compression.channel import ParentChannel
from shared_models.federation.compression.replies import decode_reply
from shared_models.federation.flower import Grid, Message, encoded_size
from shared_models.federation.grid import name_by_id
from shared_models.federation.messages import LONGEST_REASON, Reply, Request
from shared_models.federation.phase import Phase
from shared_models.federation.reply_checks import NotFiniteError, check_edge
from shared_models.federation.wire import bytes_on_the_wire

_NODES_NAMED = 3
_OF_ONE_HOP = Cause.NOT_CONNECTED | Cause.NO_REFERENCE
"""A gateway must not pass these up, or the cloud would take them to be about the gateway."""


class QuorumError(ReplyError):
    """Too few children gave a valid reply."""

    def __init__(self, reason: str, absent: Mapping[str, Absence]) -> None:
        causes = reduce(or_, (absence.cause for absence in absent.values()), Cause.OTHER)
        super().__init__(reason, causes & ~_OF_ONE_HOP)
        self.absent = absent


@dataclass
class Collected:
    """What came back, by child, in the order in which the children were given."""

    replies: dict[str, Reply] = field(default_factory=dict)
    absent: dict[str, Absence] = field(default_factory=dict)
    bytes_down: int = 0
    bytes_up: int = 0


@dataclass(frozen=True)
class RoundResult:
    reply: Reply
    bytes_down: int
    bytes_up: int


def collect_replies(
    grid: Grid,
    children: Mapping[int, str],
    phase: Phase,
    request: Request,
    tier: Tier,
    channel: ParentChannel,
    deadline: float | None,
) -> Collected:
    """Sends the request to the children, which are names by node id, and verifies their replies.

    Waits until all have answered, or until ``deadline`` seconds have passed.
    """
    began, content_for = time.monotonic(), channel.encode(phase, request, tier)
    collected, answers = Collected(), dict[str, Message | None]()

    def send(nodes: Mapping[int, str], seconds: float | None) -> None:
        sent = {
            name: grid.create_message(content_for(name), phase.message_type, node, request.group)
            for node, name in nodes.items()
        }
        # A child can put any sender on its reply, so go by the message that it answers.
        received = {
            answer.metadata.reply_to_message_id: answer
            for answer in grid.send_and_receive(sent.values(), timeout=seconds)
        }
        sizes: dict[int, int] = {}  # most children share one content, which is measured once
        for name, message in sent.items():
            answers[name] = answer = received.get(message.metadata.message_id)
            if not _has_cause(answer, Cause.NOT_CONNECTED):
                if id(message.content) not in sizes:
                    sizes[id(message.content)] = wire_size(message)
                collected.bytes_down += sizes[id(message.content)]
                collected.bytes_up += wire_size(answer) if answer else 0

    send(children, deadline)
    restarted = {
        node: name
        for node, name in children.items()
        if _has_cause(answers[name], Cause.NO_REFERENCE)
    }
    for name in restarted.values():
        channel.forget(name)
    seconds_left = None if deadline is None else deadline - (time.monotonic() - began)
    if restarted and (seconds_left is None or seconds_left > 0):
        send(restarted, seconds_left)

    for node, name in children.items():
        answer = answers.pop(name)
        outcome = _read(answer, phase, request, (node, name) if tier.of_edges else None)
        if isinstance(outcome, Reply):
            assert answer is not None
            collected.replies[name] = outcome
            channel.confirm(name, answer.content)
        else:
            collected.absent[name] = Absence(outcome.reason[:LONGEST_REASON], outcome.cause)
    return collected


def reduce_replies(collected: Collected, phase: Phase, request: Request, tier: Tier) -> RoundResult:
    """Raises QuorumError if too few replied. Otherwise the stats name those left out."""
    replies = collected.replies
    left_out = {name: absence.reason for name, absence in collected.absent.items()}
    asked = len(replies) + len(left_out)
    if len(replies) < (needed := request.settings.quorum_size(asked)):
        examples = [f"{name}: {why}" for name, why in list(left_out.items())[:_NODES_NAMED]]
        raise QuorumError(
            f"{len(replies)} of {asked} nodes gave a valid reply, but the quorum is {needed}"
            + (f" ({'; '.join(examples)})" if examples else ""),
            collected.absent,
        )
    merged = phase.merge(request, tier, replies)
    stats = merged.stats.model_copy(update={"left_out": merged.stats.left_out | left_out})
    return RoundResult(replace(merged, stats=stats), collected.bytes_down, collected.bytes_up)


def wire_size(message: Message) -> int:
    return bytes_on_the_wire(encoded_size(message))


def _has_cause(answer: Message | None, cause: Cause) -> bool:
    absence = absence_in(answer)
    return absence is not None and cause in absence.cause


def _read(
    answer: Message | None, phase: Phase, request: Request, edge: tuple[int, str] | None
) -> Reply | Absence:
    """``edge`` is the child's id and name, if the child is an edge."""
    if absence := absence_in(answer):
        return absence
    assert answer is not None
    try:
        reply = decode_reply(answer.content, phase, request)
        if edge is not None:
            node, name = edge
            reply = _rename_holder(reply, name) if name == name_by_id(node) else reply
            check_edge(name, reply)
        phase.verify(request, reply)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        return Absence(f"{INVALID_PREFIX} a bad {place}: {problem['msg']}")
    except ValueError as fault:
        cause = Cause.DIVERGED if isinstance(fault, NotFiniteError) else Cause.OTHER
        return Absence(f"{INVALID_PREFIX} {fault}", cause)
    except Exception as fault:  # the bytes are a child's, and no child may end the round
        return Absence(f"{INVALID_PREFIX} a reply that cannot be read ({type(fault).__name__})")
    return reply


def _rename_holder(reply: Reply, name: str) -> Reply:
    """A stock SuperNode does not know what its parent calls it, and may choose a peer's name."""
    if reply.survey is None or len(reply.survey.holdings) != 1:
        return reply
    [held] = reply.survey.holdings.values()
    return replace(reply, survey=reply.survey.model_copy(update={"holdings": {name: held}}))
