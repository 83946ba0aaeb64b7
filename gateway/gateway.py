"""A gateway: answers the cloud with the merged replies of its edges."""

from dataclasses import replace
from pathlib import Path

from shared_models.federation.compression.ends import ParentEnd
from shared_models.federation.drawing import EdgeDraw
from shared_models.federation.flower import Grid
from shared_models.federation.messages import Reply, Request, Totals
from shared_models.federation.phases import TRAIN, Phase
from shared_models.federation.rounds import RoundResult, run_round


class Gateway:
    def __init__(self, name: str, edges: Grid, memory: Path | None = None) -> None:
        self.name = name
        self._edges = edges
        self._draw = EdgeDraw(name)
        self._end = ParentEnd(memory)

    def answer(self, phase: Phase, request: Request) -> Reply:
        if phase is TRAIN:
            return self._train(request)
        return self._ask(phase, request)

    def _train(self, request: Request) -> Reply:
        """Each gateway round starts from the one before. The last one's rows are the weight."""
        reply = Reply(arrays=request.arrays)
        totals = []
        for number in range(1, request.settings.gateway_rounds + 1):
            request = replace(request, arrays=reply.arrays, gateway_round=number)
            reply = self._ask(TRAIN, request)
            totals.append(reply.totals)
        last = {"edges": reply.totals.edges, "unknown_classes": reply.totals.unknown_classes}
        return replace(reply, totals=Totals.total(totals).model_copy(update=last))

    def _ask(self, phase: Phase, request: Request) -> Reply:
        def run(edges: dict[int, str]) -> RoundResult:
            deadline = request.settings.deadline
            return run_round(
                self._edges, edges, phase, request, deadline, at_gateway=True, end=self._end
            )

        result = self._draw.ask(self._edges, phase, request, run)
        hop = {"bytes_to_edges": result.bytes_down, "bytes_from_edges": result.bytes_up}
        return replace(result.reply, totals=result.reply.totals.model_copy(update=hop))
