"""The kinds of round, and for each what a valid reply is: one that some flows could give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shared_models.federation.check_request import true_classes_of
from shared_models.federation.messages import Arrays, Reply, Request
from shared_models.flows.survey import EDGE_TALLIES
from shared_models.model import novelty, novelty_votes
from shared_models.model.predictions import CUTS, Cuts
from shared_models.model.profile import COUNTS, counts_shape

_ROUNDING = 5e-3
"""Room for sums in float32, and for gradients that came as fp16."""
_ROUNDING_TO_BYTES = 0.04
"""Of the largest gradient: four standard deviations of what int8 can add over the candidates."""
_MOST_OF_AN_EDGE, _LARGEST_VALUE, _LARGEST_SURVEY = 1 << 36, 1e30, 32 << 20
"""So that no edge can push its gateway's own reply past what the cloud takes."""


@dataclass(frozen=True)
class Phase:
    message_type: str
    """Flower's ``category.action``."""
    arrays: Callable[[Request], Arrays]
    """Arrays with the names, shapes and types of a reply's."""
    check_values: Callable[[Request, Reply], None] = lambda request, reply: None

    def check(self, request: Request, reply: Reply) -> None:
        """Raises ValueError, with the reason, for a reply that must not be used."""
        expected = self.arrays(request)
        if reply.arrays.keys() != expected.keys():
            raise ValueError("other arrays than were asked for")
        for name, like in expected.items():
            array = reply.arrays[name]
            if array.shape != like.shape:
                raise ValueError(f"a wrong shape in {name}: {array.shape}, not {like.shape}")
            if array.dtype != like.dtype:
                raise ValueError(f"a wrong type in {name}: {array.dtype}, not {like.dtype}")
            if (
                not -_LARGEST_VALUE
                < float(array.min(initial=0))
                <= float(array.max(initial=0))
                < _LARGEST_VALUE
            ):
                raise ValueError(f"NaN or infinity, or nearly so, in {name}")
        self.check_values(request, reply)


def check_edge(name: str, reply: Reply) -> None:
    """An edge speaks only of itself."""
    stats, holders = reply.stats, reply.survey.holdings.keys() if reply.survey else set()
    of_others = (stats.left_out, stats.stand_out, stats.bytes_to_edges, stats.bytes_from_edges)
    if holders - {name} or any(of_others) or stats.edges > 1:
        raise ValueError("figures under another node's name")
    counts = (reply.rows, stats.rows_trained, *stats.unknown_classes.values())
    if max(counts) > _MOST_OF_AN_EDGE or stats.loss_sum > _LARGEST_VALUE:
        raise ValueError("a count that no edge could have")
    if reply.survey and len(reply.survey.model_dump_json()) > _LARGEST_SURVEY:
        raise ValueError(f"a survey of over {_LARGEST_SURVEY >> 20} MiB")


def _check_survey(request: Request, reply: Reply) -> None:
    if (survey := reply.survey) is None:
        raise ValueError("no survey")
    tallies: list[Mapping[Any, int]] = [survey.class_rows, survey.ordered_rows]
    tallies += [*survey.numeric.values(), *survey.categorical.values()]
    if survey.rows != reply.rows or any(sum(tally.values()) > reply.rows for tally in tallies):
        raise ValueError("a survey that counts more than its rows")
    votes = [count for field in EDGE_TALLIES for count in getattr(survey, field).values()]
    if max(survey.edges, sum(survey.edges_of_width.values()), *votes) > len(survey.holdings):
        raise ValueError("a survey that counts more than its edges")


def cuts_of(request: Request) -> Cuts:
    """A request for a histogram may name higher cuts than the usual ones."""
    return request.arrays.get("cuts", CUTS)


def _checked(request: Request) -> Arrays:
    shape = len(true_classes_of(request)), len(request.spec.classes)
    return {"counts": np.empty(shape, np.int64)}


def _by_classes(name: str, *more: int) -> Callable[[Request], Arrays]:
    return lambda request: {name: np.empty((len(request.spec.classes),) * 2 + more, np.int64)}


def _adds_up(name: str, per_row: int = 1) -> Callable[[Request, Reply], None]:
    def check(request: Request, reply: Reply) -> None:
        counts = reply.arrays[name]
        if counts.min() < 0 or counts.sum(dtype=np.float64) != per_row * reply.rows:
            raise ValueError("counts that are negative or do not add up to its rows")

    return check


def _gradients(request: Request) -> Arrays:
    layers = request.arrays["layers"]
    expected = {"loss": np.empty(len(layers)), "gradient": layers}
    if request.arrays["wants-curvature"]:
        expected["curvature"] = np.empty((*layers.shape[1:], layers.shape[2]), np.float32)
    return expected


def _check_gradients(request: Request, reply: Reply) -> None:
    """The loss is convex, so each candidate's tangent plane lies below all the others."""
    _check_products("curvature", reply)
    layers, loss = (
        request.arrays["layers"].reshape(len(reply.arrays["loss"]), -1),
        reply.arrays["loss"],
    )
    slopes = reply.arrays["gradient"].reshape(layers.shape).astype(np.float64)
    rises = slopes[:, None] * (layers - layers[:, None])  # from each candidate, to each other
    rounding = _ROUNDING * (loss + np.abs(rises).sum(axis=2) + reply.rows / 100)
    if {tier.up for tier in request.settings.tiers} & {"int8", "top-k"}:
        distances = np.linalg.norm(layers - layers[:, None], axis=2)
        rounding += _ROUNDING_TO_BYTES * np.abs(slopes).max() * distances
    if loss.min() < 0 or (loss + rounding < loss[:, None] + rises.sum(axis=2)).any():
        raise ValueError("gradients that do not fit its losses")


def _check_products(name: str, reply: Reply) -> None:
    """Sums of outer products have no negative eigenvalue."""
    if name in reply.arrays:
        matrices = reply.arrays[name].astype(np.float64)
        rounding = 1e-5 * np.abs(np.linalg.trace(matrices))[..., None, None] + 1e-20
        try:
            np.linalg.cholesky(matrices + rounding * np.eye(matrices.shape[-1]))
        except np.linalg.LinAlgError:
            raise ValueError(f"{name} that no flows could give") from None


def _profile(request: Request) -> Arrays:
    expected: Arrays = {COUNTS: np.empty(counts_shape(request.spec), np.int64)}
    if request.arrays:
        expected["moments"] = np.empty(novelty.moments_shape(request.arrays), np.float32)
    return expected


def _check_profile(request: Request, reply: Reply) -> None:
    _adds_up(COUNTS, reply.arrays[COUNTS].shape[1])(request, reply)
    _check_products("moments", reply)
    if request.arrays and not novelty.could_be_moments(reply.arrays["moments"], reply.rows):
        raise ValueError("moments that do not fit its rows")


def _votes(request: Request) -> Arrays:
    return {"votes": np.empty(len(novelty_votes.CUTS), np.int64), "chances": np.empty(1)}


def _check_votes(request: Request, reply: Reply) -> None:
    """Its rows are its votes."""
    _adds_up("votes")(request, reply)
    most_chances = (novelty_votes.EVEN_CHANCE + _ROUNDING) * reply.rows
    if reply.rows > reply.stats.edges or not 0 <= reply.arrays["chances"][0] <= most_chances:
        raise ValueError("more than one vote for each edge on the novelty threshold")


SURVEY = Phase("query.survey", lambda request: {}, _check_survey)
TRAIN = Phase("train.default", lambda request: request.arrays)
VALIDATE = Phase("evaluate.default", _by_classes("confusion"), _adds_up("confusion"))
REFIT = Phase("train.refit", _gradients, _check_gradients)
HISTOGRAM = Phase(
    "evaluate.histogram", _by_classes("histogram", len(CUTS) + 1), _adds_up("histogram", 2)
)
CHECK = Phase("evaluate.check", _checked, _adds_up("counts"))
PROFILE = Phase("query.profile", _profile, _check_profile)
NOVELTY = Phase("evaluate.novelty", _votes, _check_votes)
PHASES = (SURVEY, TRAIN, VALIDATE, REFIT, HISTOGRAM, CHECK, PROFILE, NOVELTY)
