"""A gateway answers the cloud with the merged replies of its edges."""

from dataclasses import replace
from pathlib import Path

from shared_models.federation.flower import Grid
from shared_models.federation.messages import Reply, Request, RoundStats
from shared_models.federation.parent import Parent
from shared_models.federation.phase import Phase


class Gateway:
    def __init__(self, name: str, edges: Grid, compression_folder: Path | None = None) -> None:
        self.name = name
        self._edges = edges
        self._parent = Parent(name, compression_folder, is_gateway=True)

    def answer(self, phase: Phase, request: Request) -> Reply:
        """Each gateway round starts from the one before. The reply is that of the last one."""
        reply, stats = Reply(), []
        for number in range(1, phase.repeats(request.settings) + 1):
            request = replace(request, arrays=request.arrays | reply.arrays, gateway_round=number)
            reply = self._ask_edges(phase, request)
            stats.append(reply.stats)
        not_summed = {"edges": reply.stats.edges, "unknown_classes": reply.stats.unknown_classes}
        return replace(reply, stats=RoundStats.total(stats).model_copy(update=not_summed))

    def _ask_edges(self, phase: Phase, request: Request) -> Reply:
        result = self._parent.run_round(self._edges, phase, request, request.settings.deadline)
        traffic = {"bytes_to_edges": result.bytes_down, "bytes_from_edges": result.bytes_up}
        return replace(result.reply, stats=result.reply.stats.model_copy(update=traffic))
