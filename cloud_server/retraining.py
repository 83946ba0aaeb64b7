"""Decides whether a run can start from the model of the run before it."""

from shared_models.federation.family import ModelFamily
from shared_models.model.folder import Model
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Arrays

_MOST_GROWTH = 10
"""An encoder that was fitted to a much smaller sample is worth replacing, weights and all."""
_MUST_MATCH = ("model", "task", "features", "encoding")


def warm_start(
    previous: Model, fresh: ModelSpec, family: ModelFamily
) -> tuple[ModelSpec, Arrays] | None:
    """The previous model with any new classes added, or None if the run should start afresh.

    ``fresh`` is the spec from the new run's own survey.
    """
    old = previous.spec
    if (
        old.rounds == 0  # it was never trained
        or any(getattr(old.settings, key) != getattr(fresh.settings, key) for key in _MUST_MATCH)
        or old.settings.window.spans_flows != fresh.settings.window.spans_flows
        or old.encoder.source_schema != fresh.encoder.source_schema
        or fresh.encoder.rows > _MOST_GROWTH * old.encoder.rows
    ):
        return None
    classes = fresh.classes.with_classes_of(old.classes)
    spec = fresh.model_copy(update={"encoder": old.encoder, "classes": classes})
    weights = family.warm_start(previous, spec)
    return None if weights is None else (spec, weights)
