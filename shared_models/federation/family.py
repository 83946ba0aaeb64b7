"""A model family is all that the tiers know of a model. Neural networks are one family."""

from dataclasses import dataclass
from typing import Protocol

from numpy import bool_
from numpy.typing import NDArray

from shared_models.federation.messages import RoundStats
from shared_models.federation.phase import Ask
from shared_models.flows.selection import Selection
from shared_models.model.folder import Model
from shared_models.model.spec import ModelSpec
from shared_models.model.weights import Arrays, Logits


@dataclass(frozen=True)
class TrainingState:
    """What the cloud carries from one round to the next, and saves in its checkpoint."""

    weights: Arrays
    optimiser: Arrays


@dataclass(frozen=True)
class TrainedRound:
    state: TrainingState
    stats: RoundStats
    pretraining: bool = False
    """Whether the round trained only a first part of the model."""


class ModelFamily(Protocol):
    """The cloud calls all of these but `logits`, which scores flows on an edge or in a test.

    A family chooses the names and shapes of its weights, and may change them between rounds. The
    exception is the optional array `PARAMETERS`. Given weights may come with other arrays of the
    request, which the family ignores.
    """

    @property
    def device_type(self) -> str:
        """Where the family computes on this node: `cpu` or `cuda`."""

    def initial_weights(self, spec: ModelSpec) -> Arrays:
        """These must depend on the spec alone."""

    def warm_start(self, previous: Model, spec: ModelSpec) -> Arrays | None:
        """An earlier model's weights, for a spec that has its encoder and may have more classes.

        None if the new run must start from scratch.
        """

    def train_round(
        self, ask: Ask, spec: ModelSpec, state: TrainingState, number: int
    ) -> TrainedRound:
        """Runs cloud round ``number``, from 1. It may ask the edges any number of times."""

    def refit_steps(self, spec: ModelSpec) -> int:
        """How many steps of refitting follow the last round. It may be 0."""

    def refit(
        self, ask: Ask, spec: ModelSpec, start: Arrays, state: TrainingState, steps: range
    ) -> TrainedRound:
        """Takes some of those steps, numbered from 0. The cloud saves a checkpoint after each call.

        ``start`` has the last round's weights, which the cloud keeps if they validate better.
        """

    def logits(
        self,
        spec: ModelSpec,
        weights: Arrays,
        flows: Selection,
        wanted: NDArray[bool_] | None = None,
        *,
        cloud_round: int | None = None,
    ) -> Logits:
        """Scores the ``wanted`` flows, by default all, with the others as their context.

        ``cloud_round`` is the round that the weights come from, while a run lasts.
        """

    def export_tensors(self, spec: ModelSpec, weights: Arrays) -> Arrays:
        """The weights as a model folder stores them."""

    def export_onnx(self, spec: ModelSpec, weights: Arrays) -> bytes:
        """A graph that `OnnxSession` can run, for the detector. Raises ExportError."""

    def weights_of(self, model: Model) -> Arrays:
        """The inverse of `export_tensors`. Raises WeightsMismatchError."""
