"""What a federation agrees on. The cloud sends these to every node, so they hold no path.

Field defaults are the ``default`` preset; ``presets.py`` lists the departures from them.
"""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from shared_models.config.presets import with_presets

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Width = Annotated[int, Field(ge=1, le=2048)]
Positive = Annotated[float, Field(gt=0)]
Duration = Annotated[float, Field(ge=0, le=1e7)]
Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(ge=0, lt=1)]

Split = Literal["auto", "time", "grouped", "random"]
Rule = Literal["clip", "mean", "median", "trimmed-mean", "multi-krum"]
Codec = Literal["none", "fp16", "int8", "top-k"]
BUILT_IN_MODELS = (
    *("stwga", "ogg", "ann", "cnn", "lstm", "bilstm", "gru", "bigru", "gcn", "cnn-gru"),
    *("cnn-softmax", "cnn-lstm", "alexnet", "s-ndae", "cwgan-cssae"),
)
CLASSICAL_MODELS = ("svm", "knn", "lr", "rf", "nb", "mlp", "gbt")
"""These cannot federate."""
FREE_ON_RESUMING = {"deadline", "quorum"}
"""Settings that may change in the middle of a run."""
OF_GATEWAYS = ("aggregation.gateways", "compress.to_gateways", "compress.to_edges")
"""Settings that do nothing in a flat federation."""


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


class EncodingSettings(Section):
    scaling: Literal["log-z", "z-score", "min-max"] = "log-z"
    """`log-z` is a signed log1p, then a z-score."""
    clip: Positive = 8.0
    """Scaled values are cut to plus or minus this."""
    bins: Annotated[int, Field(ge=0, le=256)] = 0
    """Piecewise-linear quantile bins for each numeric feature; 0 for none."""
    one_hot_limit: Annotated[int, Field(ge=0)] = 16
    """A feature with more categories than this gets an embedding."""
    embedding_width: Width = 8
    """Width of each embedding."""
    max_categories: Annotated[int, Field(ge=1, le=65_536)] = 256
    """The most frequent categories of a feature are kept; the rest count as unknown."""
    host_seconds: Positive | None = None
    """Add per-host counts over this many past seconds. Needs addresses and times."""


class WindowSettings(Section):
    mode: Literal["auto", "single", "flows", "seconds"] = "auto"
    """`auto` is `flows` where rows are in capture order and stay so, else `single`."""
    flows: Annotated[int, Field(ge=2, le=1000)] = 100
    """Length of a window in mode `flows`."""
    stride: Count = 50
    """Flows between the starts of two such windows."""
    seconds: Positive = 10.0
    """Length of a window in mode `seconds`."""
    stride_seconds: Positive = 5.0
    """Seconds between the starts of two such windows."""

    @model_validator(mode="after")
    def _leave_no_gaps(self) -> Self:
        if self.stride > self.flows or self.stride_seconds > self.seconds:
            raise ValueError("a stride longer than its window would skip flows")
        return self

    @property
    def spans_flows(self) -> bool:
        return self.mode in ("flows", "seconds")

    def settled(self, *, ordered: bool) -> Self:
        if self.mode != "auto":
            return self
        return self.model_copy(update={"mode": "flows" if ordered else "single"})


class StwgaSettings(Section):
    cnn: bool = True
    """The spatial module."""
    attention: bool = True
    """The gated attention module."""
    lstm: bool = True
    """The temporal module."""
    projection: tuple[Width, Width] | None = (8, 16)
    """Positions and channels that a flow is projected to first; null runs along its features."""
    channels: tuple[Width, Width] = (32, 32)
    """Channels of the two convolutions."""
    heads: Width = 2
    """Attention heads."""
    lstm_units: Width = 32
    """LSTM units in each direction."""
    residual: bool = True
    """Add the attention's input to its output."""

    @model_validator(mode="after")
    def _heads_share_channels(self) -> Self:
        if self.channels[1] % self.heads:
            raise ValueError("heads must divide the second number of channels")
        return self


class OggSettings(Section):
    transform: bool = True
    """The feature transform f; without it, z = x."""
    transform_units: tuple[Width, Width] = (128, 64)
    """Units of the two layers of f."""
    pretrain_share: OpenShare = 0.0
    """Share of the rounds that first train f as a classifier; f is then frozen."""
    neighbours: Count = 1
    """k of the nearest-neighbour graph."""
    metric: Literal["euclidean", "cosine", "mahalanobis"] = "euclidean"
    """The graph's distance."""
    gcn_units: Width = 128
    """Units of each of the two GCN layers."""
    gru_units: Width = 128
    """GRU units in each direction."""
    residual: bool = True
    """Add a flow's own features to each GCN layer's average over its neighbours."""


class TrainSettings(Section):
    learning_rate: Positive = 3e-3
    """Of AdamW on the edges."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How the learning rate moves over the rounds."""
    weight_decay: Share = 0.01
    """Of AdamW on the edges."""
    proximal_mu: Annotated[float, Field(ge=0)] = 0.0
    """FedProx's pull towards the weights that the edge received."""
    imbalance: Literal["logit-adjustment", "class-weights", "smote", "none"] = "logit-adjustment"
    """How each edge treats its rare classes. `smote` also undersamples."""
    balance: Share = 0.25
    """How far class weights and logit adjustment lift rare classes; 1 makes all classes equal."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is `bfloat16` on a GPU or for a paper-size STWGA. It needs the hardware."""

    def rate_at(self, progress: float) -> float:
        """``progress`` is the share of the run that is behind."""
        if self.schedule == "constant":
            return self.learning_rate
        return self.learning_rate * (1 + math.cos(math.pi * progress)) / 2


class ServerSettings(Section):
    optimiser: Literal["sgd", "adam"] = "sgd"
    """How the cloud steps along the merged update."""
    learning_rate: Positive = 1.0
    """Length of that step."""
    momentum: OpenShare = 0.0
    """SGD's momentum, or Adam's first beta."""
    beta2: OpenShare = 0.99
    """Adam's second beta."""
    tau: Positive = 1e-3
    """Added to Adam's denominator."""


class AggregationSettings(Section):
    gateways: Rule | None = None
    """The gateways' rule, if not `aggregator`."""
    cloud: Rule | None = None
    """The cloud's rule, if not `aggregator`."""
    tolerated_share: Annotated[float, Field(ge=0, lt=0.5)] = 0.25
    """Share of a tier's children, and at least one, that the rules but `clip` allow for."""


class CompressSettings(Section):
    to_gateways: Codec | None = None
    """From the edges, if not `compression`."""
    to_cloud: Codec | None = None
    """From the gateways, or from the edges if there are none."""
    from_cloud: Codec | None = None
    """To those."""
    to_edges: Codec | None = None
    """From the gateways."""
    top_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    """Share of a difference's values that `top-k` sends."""


class Tier(NamedTuple):
    """What holds between a parent and its children."""

    of_edges: bool
    """True of a gateway, and of a cloud that has no gateways."""
    at_cloud: bool
    rule: Rule
    up: Codec
    down: Codec

    @property
    def compresses(self) -> bool:
        return (self.up, self.down) != ("none", "none")


class RefitSettings(Section):
    round_trips: Annotated[int, Field(ge=0, le=200)] = 16
    """Of the refit of the output layer after the last round; 0 for no refit."""
    balance: Share = 0.5
    """How far the refit lifts rare classes."""
    penalty: Positive = 0.1
    """Its pull towards the trained layer, against the loss summed over all rows."""


class AlertSettings(Section):
    threshold: bool = True
    """Set an alert threshold on validation rows. Without one, the likeliest class wins."""
    false_positive_rate: Share | None = None
    """Set it to this rate. By default it is set for the best validation scores."""
    novelty: bool = True
    """Also fit a novelty score to the benign rows, for attacks that no edge has a label for."""
    novelty_rate: Share = 0.005
    """Share of a typical edge's benign flows that count as novel."""


class Settings(Section):
    model: str = "stwga"
    """`stwga`, `ogg`, a baseline, or `package.module:Name` of your own network."""
    preset: Literal["default", "paper"] = "default"
    """`paper` is each method as published."""
    task: Literal["multiclass", "binary"] = "multiclass"
    """`binary` merges the classes into benign and attack."""
    features: Literal["native", "portable"] = "native"
    """`native` is the data set's own columns; `portable` is one schema for every sensor."""
    classes: tuple[str, ...] | None = None
    """The permitted classes; rows of any other are not trained on."""
    split: Split = "auto"
    """How test and validation rows are held out."""
    validation_share: OpenShare = 0.1
    """Share of its rows that each edge keeps for validation."""
    survey_min_rows: Count = 10
    """An edge with fewer training rows sends no statistics."""
    strategy: Literal["fedavg", "fedprox", "fedavgm", "fedadam"] = "fedavg"
    """Shorthand for values of `train.proximal_mu` and `server`."""
    aggregator: Rule = "clip"
    """How a tier merges weights. All but `mean`, which is plain FedAvg, guard every phase."""
    compression: Codec = "none"
    """How weights travel on both hops. With `top-k`, they go down as `int8`."""
    rounds: Count = 10
    """Cloud rounds."""
    gateway_rounds: Count = 1
    """Gateway rounds in each cloud round."""
    edge_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Share of its edges that a gateway, or a cloud without any, draws for each training round."""
    local_epochs: Count | Literal["auto"] = "auto"
    """Passes that an edge makes in a round. `auto` is 1, and up to 5 for small federations."""
    batch_size: Count = 128
    """Flows in a training step; with windows, a step takes up to 8 even if that is more."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Every random draw derives from it."""
    deadline: Positive | None = None
    """Seconds that an edge has to answer. A deployment's default is 600."""
    quorum: Share = 0.5
    """Share of the children asked that must give a valid answer, at each tier."""
    encoding: EncodingSettings = EncodingSettings()
    window: WindowSettings = WindowSettings()
    train: TrainSettings = TrainSettings()
    server: ServerSettings = ServerSettings()
    aggregation: AggregationSettings = AggregationSettings()
    compress: CompressSettings = CompressSettings()
    refit: RefitSettings = RefitSettings()
    alert: AlertSettings = AlertSettings()
    stwga: StwgaSettings = StwgaSettings()
    ogg: OggSettings = OggSettings()

    @model_validator(mode="before")
    @classmethod
    def _fill_from_presets(cls, given: Any) -> Any:
        return with_presets(given) if isinstance(given, dict) else given

    @field_validator("model")
    @classmethod
    def _names_a_network(cls, model: str) -> str:
        if model in CLASSICAL_MODELS:
            raise ValueError(
                f"{model} cannot federate; try it with `fedids compare --models {model}`"
            )
        if model not in BUILT_IN_MODELS and not re.fullmatch(r"[\w.]+:[\w.<>]+", model):
            raise ValueError(
                f"{model!r} is not {', '.join(BUILT_IN_MODELS)}, or package.module:Name"
            )
        return model

    def tier(self, *, of_edges: bool) -> Tier:
        rules, hops = self.aggregation, self.compress
        rule, up, down = (
            (rules.gateways, hops.to_gateways, hops.to_edges)
            if of_edges
            else (rules.cloud, hops.to_cloud, hops.from_cloud)
        )
        usual_down: Codec = "int8" if self.compression == "top-k" else self.compression
        rule, up, down = rule or self.aggregator, up or self.compression, down or usual_down
        return Tier(of_edges, not of_edges, rule, up, down)

    @property
    def flat_tier(self) -> Tier:
        """That of a cloud whose children are edges."""
        return self.tier(of_edges=False)._replace(of_edges=True)

    @property
    def tiers(self) -> tuple[Tier, Tier]:
        return self.tier(of_edges=True), self.tier(of_edges=False)

    def drawn_of(self, edges: int) -> int:
        """How many of its edges a parent asks to train."""
        return max(round(self.edge_share * edges), 1)

    def needed_of(self, children: int) -> int:
        """How many valid answers make a quorum."""
        return max(math.ceil(round(self.quorum * children, 9)), 1)

    def shared(self) -> "Settings":
        """Only these fields, whatever a subclass adds."""
        return Settings.model_validate(self.model_dump(include=set(Settings.model_fields)))
