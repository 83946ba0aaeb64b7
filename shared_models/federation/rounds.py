"""The round, for gateway and cloud alike: send, wait, validate, reduce."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pydantic import ValidationError

from shared_models.errors import RunError
from shared_models.federation.flower import Grid, Message, wire_size
from shared_models.federation.messages import LONGEST_REASON, Reply, Request
from shared_models.federation.phases import Phase

_NODES_NAMED = 3


class QuorumError(RunError):
    """Too few children gave a valid reply."""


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
    of_edges: bool = False,
) -> RoundResult:
    """Ask the children (names by node id), and merge their valid replies in the order given.

    Waits until all have answered or ``deadline`` seconds have passed. Children left out are named
    in the result's totals. In a round ``of_edges``, a child may speak only of itself.
    """
    content = request.to_content()
    group = str(request.cloud_round)
    messages = [grid.create_message(content, phase.message_type, node, group) for node in children]
    # A reply names its sender itself, so go by the message that it answers.
    answers = {
        answer.metadata.reply_to_message_id: answer
        for answer in grid.send_and_receive(messages, timeout=deadline)
    }
    bytes_up = sum(map(wire_size, answers.values()))
    replies, left_out = [], {}
    for message, name in zip(messages, children.values(), strict=True):
        outcome = _read(answers.pop(message.metadata.message_id, None), phase, request)
        if of_edges and isinstance(outcome, Reply) and _names_others(outcome, name):
            outcome = "sent figures under another node's name"
        if isinstance(outcome, Reply):
            replies.append(outcome)
        else:
            left_out[name] = outcome[:LONGEST_REASON]

    needed = request.settings.needed_of(len(children))
    if len(replies) < needed:
        named = [f"{name}: {why}" for name, why in list(left_out.items())[:_NODES_NAMED]]
        raise QuorumError(
            f"{len(replies)} of {len(children)} nodes answered well, and {needed} must"
            + (f" ({'; '.join(named)})" if named else "")
        )
    merged = phase.reduce(replies)
    totals = merged.totals.model_copy(update={"left_out": merged.totals.left_out | left_out})
    return RoundResult(
        reply=replace(merged, totals=totals),
        bytes_down=wire_size(messages[0]) * len(messages),
        bytes_up=bytes_up,
    )


def _names_others(reply: Reply, name: str) -> bool:
    holders = reply.survey.holdings.keys() if reply.survey else set()
    return bool(holders - {name} or reply.totals.left_out)


def _read(answer: Message | None, phase: Phase, request: Request) -> Reply | str:
    """The reply, or the reason why it cannot be used."""
    if answer is None:
        return "no reply before the deadline"
    if answer.has_error():
        return answer.error.reason or "an error"
    try:
        reply = Reply.from_content(answer.content)
        phase.check(request, reply)
    except ValidationError as error:
        problem = error.errors()[0]
        return f"sent a bad {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    except ValueError as error:
        return f"sent {error}"
    except Exception as error:  # the bytes are a child's, and no child may end the round
        return f"sent a reply that cannot be read ({type(error).__name__})"
    return reply
