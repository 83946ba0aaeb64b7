"""A gateway: answers the cloud with the merged replies of its edges."""

from dataclasses import replace
from pathlib import Path

from shared_models.federation.compression.ends import ParentEnd
from shared_models.federation.flower import Grid
from shared_models.federation.grid import child_names
from shared_models.federation.messages import Reply, Request, Totals
from shared_models.federation.phases import TRAIN, Phase
from shared_models.federation.rounds import run_round
from shared_models.seeds import derive_rng


class Gateway:
    def __init__(self, name: str, edges: Grid, memory: Path | None = None) -> None:
        self.name = name
        self._edges = edges
        self._end = ParentEnd(memory)

    def answer(self, phase: Phase, request: Request) -> Reply:
        if phase is TRAIN:
            return self._train(request)
        return self._ask(child_names(self._edges), phase, request)

    def _train(self, request: Request) -> Reply:
        """Each gateway round starts from the one before. The last one's rows are the weight."""
        reply = Reply(arrays=request.arrays)
        totals = []
        for number in range(1, request.settings.gateway_rounds + 1):
            request = replace(request, arrays=reply.arrays, gateway_round=number)
            reply = self._ask(self._draw_edges(request), TRAIN, request)
            totals.append(reply.totals)
        last = {"edges": reply.totals.edges, "unknown_classes": reply.totals.unknown_classes}
        return replace(reply, totals=Totals.total(totals).model_copy(update=last))

    def _draw_edges(self, request: Request) -> dict[int, str]:
        edges = list(child_names(self._edges).items())
        settings = request.settings
        rng = derive_rng(settings.seed, self.name, request.cloud_round, request.gateway_round)
        count = settings.drawn_of(len(edges))
        return dict(edges[index] for index in sorted(rng.permutation(len(edges))[:count]))

    def _ask(self, edges: dict[int, str], phase: Phase, request: Request) -> Reply:
        deadline = request.settings.deadline
        result = run_round(
            self._edges, edges, phase, request, deadline, of_edges=True, end=self._end
        )
        hop = {"bytes_to_edges": result.bytes_down, "bytes_from_edges": result.bytes_up}
        return replace(result.reply, totals=result.reply.totals.model_copy(update=hop))
