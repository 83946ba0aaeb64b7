"""What each stage of a run cost, and which nodes were left out of it or flagged in it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from shared_models.federation.absence import INVALID_PREFIX
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phase import Phase
from shared_models.federation.round import RoundResult


class Traffic(BaseModel):
    """The bytes sent on each hop, as TCP carries them."""

    bytes_to_gateways: int = 0
    """Bytes that the edges sent to their gateways."""
    bytes_to_cloud: int = 0
    """Bytes that the cloud received from the gateways, or from the edges if there are none."""
    bytes_from_cloud: int = 0
    """Bytes that the cloud sent to the gateways, or to the edges if there are none."""
    bytes_to_edges: int = 0
    """Bytes that the gateways sent to their edges."""

    @staticmethod
    def total(parts: Sequence["Traffic"]) -> "Traffic":
        return Traffic(**{hop: sum(getattr(p, hop) for p in parts) for hop in Traffic.model_fields})


class Stage(Traffic):
    """The cost of one stage of a run: the survey, a cloud round, or all that follows the last."""

    seconds: float = 0
    """The wall-clock time that the stage took."""
    estimated_seconds: float | None = None
    """The time it would take on the simulated links and devices. None if none are simulated."""
    round_trips: int = 0
    """The number of times that the cloud sent a request and waited for the replies."""
    left_out: dict[str, str] = {}
    """The nodes whose reply was missing or not used, each with the reason."""
    stand_out: dict[str, str] = {}
    """The nodes whose reply was flagged as far from their siblings', each with the reason."""


class StageRecorder:
    """Runs the rounds of one stage, and adds up what they cost."""

    def __init__(
        self,
        run_round: Callable[[Phase, Request], RoundResult],
        estimate: Callable[[], float | None],
    ) -> None:
        self._run_round, self._estimate = run_round, estimate
        self._began, self._estimate_began = time.monotonic(), estimate()
        self._stage = Stage()

    @property
    def round_trips(self) -> int:
        return self._stage.round_trips

    def add_earlier(self, earlier: Stage) -> None:
        """Continues a stage that was interrupted. Call it before the first round."""
        self._stage = earlier.model_copy()

    def send(self, phase: Phase, request: Request) -> Reply:
        result, stage = self._run_round(phase, request), self._stage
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
        if estimated is not None:
            estimated += self._stage.estimated_seconds or 0
        seconds = self._stage.seconds + time.monotonic() - self._began
        times = {"seconds": seconds, "estimated_seconds": estimated}
        return self._stage.model_copy(update=times)


def estimated_seconds(stages: Sequence[Stage]) -> float | None:
    known = [stage.estimated_seconds for stage in stages if stage.estimated_seconds is not None]
    return sum(known) if known else None


def flagged_nodes(stages: Sequence[Stage]) -> dict[str, str]:
    """The nodes that were flagged or sent invalid replies, most often first, and why."""
    reasons: dict[str, Counter[str]] = {}
    for stage in stages:
        refused = {
            node: why for node, why in stage.left_out.items() if why.startswith(INVALID_PREFIX)
        }
        for node, reason in (refused | stage.stand_out).items():
            reasons.setdefault(node, Counter())[reason] += 1
    return {
        node: f"{seen.most_common(1)[0][0]} (in {seen.total()} of {len(stages)} stages)"
        for node, seen in sorted(reasons.items(), key=lambda item: (-item[1].total(), item[0]))
    }
