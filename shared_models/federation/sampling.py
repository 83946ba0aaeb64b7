"""Which of its edges a parent asks to train, when `edge_share` leaves some out."""

from collections.abc import Callable

from shared_models.federation.flower import Grid
from shared_models.federation.grid import NodeGrid, child_names
from shared_models.federation.messages import Request
from shared_models.federation.phases import TRAIN, Phase
from shared_models.federation.round import QuorumError, RoundResult
from shared_models.util.seeds import derive_rng


class EdgeSampler:
    """The seed orders all edges for each round, and the first ones that can answer are asked."""

    def __init__(self, parent: str) -> None:
        self._parent = parent
        self._failed: set[str] = set()
        """Those that cost this round its quorum. A round that is cut short is sent again."""

    def ask(
        self,
        grid: Grid,
        phase: Phase,
        request: Request,
        run: Callable[[dict[int, str]], RoundResult],
    ) -> RoundResult:
        """``run`` asks the given edges. A draw that lacks its quorum is made again."""
        if phase is not TRAIN:
            self._failed.clear()
            return run(child_names(grid))
        drawn = self._draw(grid, request)
        while True:
            try:
                return run(drawn)
            except QuorumError as error:
                self._failed.update(error.left_out)
                tried, drawn = drawn, self._draw(grid, request)
                if drawn == tried:
                    self._failed.clear()
                    raise

    def _draw(self, grid: Grid, request: Request) -> dict[int, str]:
        edges, settings = list(child_names(grid).items()), request.settings
        away = grid.away() if isinstance(grid, NodeGrid) else ()
        rng = derive_rng(settings.seed, self._parent, request.cloud_round, request.gateway_round)
        order = rng.permutation(len(edges)).tolist()
        order.sort(key=lambda at: (edges[at][1] in away, edges[at][1] in self._failed))
        return dict(edges[at] for at in sorted(order[: settings.sample_size(len(edges))]))
