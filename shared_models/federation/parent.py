"""What a gateway and the cloud both do with their children: sample, collect and reduce."""

from collections.abc import Collection
from pathlib import Path

from shared_models.config.settings import Settings, Tier
from shared_models.federation.compression.channel import ParentChannel
from shared_models.federation.flower import Grid
from shared_models.federation.grid import NodeGrid, child_names, has_gateways
from shared_models.federation.messages import Request
from shared_models.federation.phase import Phase
from shared_models.federation.round import (
    QuorumError,
    RoundResult,
    collect_replies,
    reduce_replies,
)
from shared_models.util.seeds import derive_rng


class Parent:
    def __init__(
        self, name: str, compression_folder: Path | None = None, *, is_gateway: bool = False
    ) -> None:
        self._name, self._is_gateway = name, is_gateway
        self._channel = ParentChannel(compression_folder)
        self._failed: set[str] = set()
        """The edges that cost this round its quorum. It outlasts a call that is cut short."""

    def run_round(
        self, grid: Grid, phase: Phase, request: Request, deadline: float | None = None
    ) -> RoundResult:
        """Raises QuorumError. A sample of edges that lacks its quorum is drawn again first."""
        tier = self._tier(grid, request.settings)

        def ask(children: dict[int, str]) -> RoundResult:
            replies = collect_replies(grid, children, phase, request, tier, self._channel, deadline)
            return reduce_replies(replies, phase, request, tier)

        if not (phase.samples_edges and tier.of_edges):
            self._failed.clear()
            return ask(child_names(grid))
        sample = sample_edges(grid, request, self._name, self._failed)
        while True:
            try:
                return ask(sample)
            except QuorumError as error:
                self._failed.update(error.absent)
                tried, sample = sample, sample_edges(grid, request, self._name, self._failed)
                if sample == tried:
                    self._failed.clear()
                    raise

    def _tier(self, grid: Grid, settings: Settings) -> Tier:
        is_flat = not self._is_gateway and not has_gateways(grid)
        return settings.flat_tier if is_flat else settings.tier(of_edges=self._is_gateway)


def sample_edges(
    grid: Grid, request: Request, parent: str, failed: Collection[str]
) -> dict[int, str]:
    """The first `edge_share` of a seeded order, in which absent and failed edges come last."""
    edges, settings = list(child_names(grid).items()), request.settings
    away = grid.away() if isinstance(grid, NodeGrid) else ()
    rng = derive_rng(settings.seed, parent, request.cloud_round, request.gateway_round)
    order = rng.permutation(len(edges)).tolist()
    order.sort(key=lambda at: (edges[at][1] in away, edges[at][1] in failed))
    return dict(edges[at] for at in sorted(order[: settings.sample_size(len(edges))]))
