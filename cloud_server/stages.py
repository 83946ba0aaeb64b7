"""What the survey, a round or the finish cost, and which nodes were odd in it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases import Phase
from shared_models.federation.round import SENT, RoundResult


class Traffic(BaseModel):
    """Bytes on each hop, as TCP carries them."""

    bytes_to_gateways: int = 0
    """Upwards, from the edges."""
    bytes_to_cloud: int = 0
    bytes_from_cloud: int = 0
    bytes_to_edges: int = 0

    @staticmethod
    def total(parts: Sequence["Traffic"]) -> "Traffic":
        return Traffic(**{hop: sum(getattr(p, hop) for p in parts) for hop in Traffic.model_fields})


class Stage(Traffic):
    seconds: float = 0
    estimated_seconds: float | None = None
    """On the links and boxes that a simulation was told of."""
    round_trips: int = 0
    left_out: dict[str, str] = {}
    stand_out: dict[str, str] = {}


class StageRecorder:
    """Asks the children, and keeps the account of one stage."""

    def __init__(
        self, ask: Callable[[Phase, Request], RoundResult], estimate: Callable[[], float | None]
    ) -> None:
        self._ask, self._estimate = ask, estimate
        self._began, self._estimate_began = time.monotonic(), estimate()
        self._stage = Stage()

    def ask(self, phase: Phase, request: Request) -> Reply:
        result, stage = self._ask(phase, request), self._stage
        stats = result.reply.stats
        stage.round_trips += 1
        stage.bytes_to_gateways += stats.bytes_from_edges
        stage.bytes_to_cloud += result.bytes_up
        stage.bytes_from_cloud += result.bytes_down
        stage.bytes_to_edges += stats.bytes_to_edges
        stage.left_out = stats.left_out | stage.left_out
        stage.stand_out = stats.stand_out | stage.stand_out
        return result.reply

    def stage(self) -> Stage:
        now, began = self._estimate(), self._estimate_began
        estimated = None if now is None or began is None else now - began
        times = {"seconds": time.monotonic() - self._began, "estimated_seconds": estimated}
        return self._stage.model_copy(update=times)


def estimated_seconds(stages: Sequence[Stage]) -> float | None:
    known = [stage.estimated_seconds for stage in stages if stage.estimated_seconds is not None]
    return sum(known) if known else None


def standing_out(stages: Sequence[Stage]) -> dict[str, str]:
    """Each node that stood out, the most often first, with its commonest way of doing so."""
    ways: dict[str, Counter[str]] = {}
    for stage in stages:
        refused = {node: why for node, why in stage.left_out.items() if why.startswith(SENT)}
        for node, how in (refused | stage.stand_out).items():
            ways.setdefault(node, Counter())[how] += 1
    return {
        node: f"{seen.most_common(1)[0][0]} (in {seen.total()} of {len(stages)} stages)"
        for node, seen in sorted(ways.items(), key=lambda item: (-item[1].total(), item[0]))
    }
