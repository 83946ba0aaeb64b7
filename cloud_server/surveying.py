"""The first phase of a run: from the edges' statistics to the spec."""

import logging
from collections.abc import Callable

from shared_models.config.settings import Settings
from shared_models.federation.aggregation.limits import row_cap, tolerated
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phases import SURVEY, Phase
from shared_models.flows.survey import Survey
from shared_models.model.spec import ModelSpec
from shared_models.util.errors import InputError

_BENIGN_RULE = "give the edges a rule for benign flows, in the file that `rules` names"
NO_BENIGN = f"no edge has flows labelled benign, so a model would alert on all; {_BENIGN_RULE}"
_RARE = 0.1

_log = logging.getLogger(__name__)


def survey_edges(
    settings: Settings, ask: Callable[[Phase, Request], Reply], *, deployed: bool = False
) -> tuple[Survey, ModelSpec]:
    """Asks again if some edge must count for less in the statistics, or not at all.

    A ``deployed`` model must know benign flows. A simulation may tell attacks apart and no more.
    """

    def surveyed(plan: Settings | ModelSpec) -> Survey:
        return ask(SURVEY, Request(plan)).survey or Survey()

    survey = surveyed(settings)
    if deployed and not survey.class_rows:
        raise InputError(f"no edge has enough labelled flows to train on; {_BENIGN_RULE}")
    if deployed and not survey.benign:
        raise InputError(NO_BENIGN)
    if any(survey.edges_with[name] < survey.edges for name in survey.common_features):
        # Edges that lack a feature cannot train, so they must not shape the run either.
        survey = surveyed(ModelSpec.from_survey(survey, settings))
    if unused := sorted(survey.edges_with.keys() - survey.common_features):
        _log.warning("too few edges have these features: %.500s", ", ".join(unused))

    sizes = [sum(held.values()) for held in survey.holdings.values()]
    rules = {tier.rule for tier in settings.tiers}
    share, is_guarded = settings.aggregation.tolerated_share, rules != {"mean"}
    hostile = max(tolerated(rule, share, len(sizes)) for rule in rules)
    most_rows = row_cap(sizes, hostile)
    spec = ModelSpec.from_survey(survey, settings, most_rows, hostile * is_guarded)
    if is_guarded and most_rows and max(sizes) > most_rows:
        survey = surveyed(spec)
        spec = ModelSpec.from_survey(survey, settings, most_rows, hostile)
    if deployed and not spec.classes.has_benign_rows:
        raise InputError("`classes` permits no benign class; add the one that the edges have")
    if is_guarded and settings.refit.round_trips and _is_mostly_benign_edges(survey):
        spec = spec.model_copy(update={"benign_edges_rest": True})
    return survey, spec


def _is_mostly_benign_edges(survey: Survey) -> bool:
    """Such edges can only pull towards calling everything benign. Where they have most of the rows
    and attacks are rare, they undo in each round what the edges with both kinds have learned."""
    benign, has_teacher = survey.benign, False
    rows = attacks = of_benign_edges = 0
    for held in survey.holdings.values():
        own, own_attacks = sum(held.values()), sum(n for c, n in held.items() if c not in benign)
        rows, attacks = rows + own, attacks + own_attacks
        of_benign_edges += 0 if own_attacks else own
        has_teacher |= 0 < own_attacks < own
    return has_teacher and 2 * of_benign_edges > rows and attacks <= _RARE * rows
