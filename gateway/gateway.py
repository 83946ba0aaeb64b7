"""A gateway: answers the cloud with the merged replies of its edges."""

from dataclasses import replace
from pathlib import Path

from shared_models.federation.compression.channel import ParentChannel
from shared_models.federation.flower import Grid
from shared_models.federation.messages import Reply, Request, RoundStats
from shared_models.federation.phases import TRAIN, Phase
from shared_models.federation.round import RoundResult, run_round
from shared_models.federation.sampling import EdgeSampler


class Gateway:
    def __init__(self, name: str, edges: Grid, memory: Path | None = None) -> None:
        self.name = name
        self._edges = edges
        self._draw = EdgeSampler(name)
        self._end = ParentChannel(memory)

    def answer(self, phase: Phase, request: Request) -> Reply:
        if phase is TRAIN:
            return self._train(request)
        return self._ask(phase, request)

    def _train(self, request: Request) -> Reply:
        """Each gateway round starts from the one before. The last one's rows are the weight."""
        reply = Reply(arrays=request.arrays)
        stats = []
        for number in range(1, request.settings.gateway_rounds + 1):
            request = replace(request, arrays=reply.arrays, gateway_round=number)
            reply = self._ask(TRAIN, request)
            stats.append(reply.stats)
        last = {"edges": reply.stats.edges, "unknown_classes": reply.stats.unknown_classes}
        return replace(reply, stats=RoundStats.total(stats).model_copy(update=last))

    def _ask(self, phase: Phase, request: Request) -> Reply:
        def run(edges: dict[int, str]) -> RoundResult:
            deadline = request.settings.deadline
            return run_round(
                self._edges, edges, phase, request, deadline, at_gateway=True, end=self._end
            )

        result = self._draw.ask(self._edges, phase, request, run)
        hop = {"bytes_to_edges": result.bytes_down, "bytes_from_edges": result.bytes_up}
        return replace(result.reply, stats=result.reply.stats.model_copy(update=hop))
