"""The round, for gateway and cloud alike: send, wait, validate, reduce."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from pydantic import ValidationError

from shared_models.deployment.link.frames import on_the_wire
from shared_models.federation.aggregation.merging import merge
from shared_models.federation.compression.channel import LACKS_THE_VIEW, ParentChannel
from shared_models.federation.compression.payload import PAYLOAD
from shared_models.federation.compression.replies import unpack_reply
from shared_models.federation.flower import Grid, Message, encoded_size
from shared_models.federation.grid import NOT_CONNECTED, has_gateways, name_by_id
from shared_models.federation.messages import LONGEST_REASON, Reply, Request
from shared_models.federation.phases import Phase, check_edge
from shared_models.util.errors import RunError

SURVEY_GROUP = "0.1.0"
"""A message's group is its cloud round, its gateway round and its trip."""
SENT = "sent"
"""Begins the reason for leaving out a reply that came, and is no valid one."""
_NODES_NAMED = 3


class QuorumError(RunError):
    """Too few children gave a valid reply."""

    def __init__(self, message: str, left_out: Collection[str] = ()) -> None:
        super().__init__(message)
        self.left_out = left_out


@dataclass(frozen=True)
class RoundResult:
    reply: Reply
    bytes_down: int
    bytes_up: int


def run_round(
    grid: Grid,
    children: Mapping[int, str],
    phase: Phase,
    request: Request,
    deadline: float | None,
    *,
    at_gateway: bool = False,
    end: ParentChannel | None = None,
) -> RoundResult:
    """Ask the children (names by node id), and merge their valid replies in the order given.

    Waits until all have answered or ``deadline`` seconds have passed. Children left out are named
    in the result's stats. Only a gateway may speak of other nodes than itself.
    """
    settings, end, began = request.settings, end or ParentChannel(), time.monotonic()
    is_flat = not at_gateway and not has_gateways(grid)
    tier = settings.flat_tier if is_flat else settings.tier(of_edges=at_gateway)
    content_for = end.offer(phase, request, tier)
    group = f"{request.cloud_round}.{request.gateway_round}.{request.trip}"
    answers: dict[str, Message | None] = {}
    sizes: dict[int, int] = {}
    bytes_down = bytes_up = 0

    def ask(nodes: Mapping[int, str], seconds: float | None) -> None:
        nonlocal bytes_down, bytes_up
        sent = {
            name: grid.create_message(content_for(name), phase.message_type, node, group)
            for node, name in nodes.items()
        }
        # A reply names its sender itself, so go by the message that it answers.
        came = {
            answer.metadata.reply_to_message_id: answer
            for answer in grid.send_and_receive(sent.values(), timeout=seconds)
        }
        for name, message in sent.items():
            answers[name] = answer = came.get(message.metadata.message_id)
            if _error_of(answer) != NOT_CONNECTED:
                if id(message.content) not in sizes:
                    sizes[id(message.content)] = wire_size(message)
                bytes_down += sizes[id(message.content)]
                bytes_up += wire_size(answer) if answer else 0

    ask(children, deadline)
    restarted = {
        n: name for n, name in children.items() if _error_of(answers[name]) == LACKS_THE_VIEW
    }
    for name in restarted.values():
        end.forget(name)
    left = None if deadline is None else deadline - (time.monotonic() - began)
    if restarted and (left is None or left > 0):
        ask(restarted, left)

    replies, left_out = {}, {}
    for node, name in children.items():
        outcome = _read(answers.pop(name), phase, request, (node, name) if tier.of_edges else None)
        if isinstance(outcome, Reply):
            replies[name] = outcome
            end.taken_by(name)
        else:
            left_out[name] = outcome[:LONGEST_REASON]

    needed = settings.quorum_size(len(children))
    if len(replies) < needed:
        named = [f"{name}: {why}" for name, why in list(left_out.items())[:_NODES_NAMED]]
        raise QuorumError(
            f"{len(replies)} of {len(children)} nodes answered well, and {needed} must"
            + (f" ({'; '.join(named)})" if named else ""),
            left_out.keys(),
        )
    merged = merge(phase, request, tier, replies)
    stats = merged.stats.model_copy(update={"left_out": merged.stats.left_out | left_out})
    return RoundResult(replace(merged, stats=stats), bytes_down, bytes_up)


def wire_size(message: Message) -> int:
    return on_the_wire(encoded_size(message))


def _error_of(answer: Message | None) -> str | None:
    return (answer.error.reason or "an error") if answer and answer.has_error() else None


def _under_name(name: str, reply: Reply) -> Reply:
    """A stock SuperNode does not know what its parent calls it, and may choose a peer's name."""
    if reply.survey is None or len(reply.survey.holdings) != 1:
        return reply
    [held] = reply.survey.holdings.values()
    return replace(reply, survey=reply.survey.model_copy(update={"holdings": {name: held}}))


def _read(
    answer: Message | None, phase: Phase, request: Request, edge: tuple[int, str] | None
) -> Reply | str:
    """The reply, or the reason why it cannot be used."""
    if answer is None:
        return "no reply before the deadline"
    if error := _error_of(answer):
        return error
    try:
        if PAYLOAD in answer.content:
            reply = unpack_reply(answer.content, phase, request)
        else:
            reply = Reply.from_content(answer.content)
        if edge is not None:
            node, name = edge
            reply = _under_name(name, reply) if name == name_by_id(node) else reply
            check_edge(name, reply)
        phase.check(request, reply)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        return f"{SENT} a bad {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    except ValueError as fault:
        return f"{SENT} {fault}"
    except Exception as fault:  # the bytes are a child's, and no child may end the round
        return f"{SENT} a reply that cannot be read ({type(fault).__name__})"
    return reply
