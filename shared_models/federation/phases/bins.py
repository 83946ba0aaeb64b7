"""Finds the edges of the quantile bins: edges count their rows between ever closer cuts.

The survey knows a value only to within 3%. Classes can differ by far less, as two bots do whose
timeouts are a millisecond apart, so each pass narrows the interval that holds each quantile.
"""

import numpy as np
from numpy.typing import NDArray

from shared_models.federation.messages import ArraySpec, Reply, Request
from shared_models.federation.phase import EdgeContext, Phase, SendRequest
from shared_models.federation.phases.survey import has_rows_to_survey
from shared_models.federation.reply_checks import check_counts
from shared_models.model.spec import ModelSpec
from shared_models.util.cancellation import raise_if_cancelled

_CUTS_PER_QUANTILE = 32
_MOST_COUNTS = 2_000_000
"""More would not fit in a message."""
_DECIMALS = 5
"""A narrower bin would magnify float32's rounding."""


def refine_bins(send: SendRequest, spec: ModelSpec) -> ModelSpec:
    """The spec with its inner bin edges at the quantiles of all edges' rows."""
    settings, features = spec.settings.encoding, list(spec.encoder.numeric)
    columns = np.flatnonzero([len(feature.bin_edges) for feature in features])
    bins = settings.bins_for(spec.encoder.rows)
    size = (bins - 1) * _CUTS_PER_QUANTILE
    if not (settings.bin_passes and spec.rounds and 0 < len(columns) * size <= _MOST_COUNTS):
        return spec
    lowest, highest = np.array([np.take(features[c].bin_edges, [0, -1]) for c in columns]).T
    shares = np.arange(1, bins) / bins
    wanted: NDArray[np.floating] = np.linspace(lowest, highest, size).T
    for _ in range(settings.bin_passes):
        cuts = np.sort(wanted).astype(np.float32)
        reply = send(BINS, Request(spec, {"columns": columns, "cuts": cuts}))
        if not reply.rows:
            return spec
        below, above = _intervals(cuts, reply.arrays["counts"], shares)
        wanted = np.linspace(below, above, _CUTS_PER_QUANTILE, axis=-1).reshape(cuts.shape)

    margin = 10.0 ** (1 - _DECIMALS)
    for column, low, high, quantiles in zip(columns, lowest, highest, above, strict=True):
        inner = np.unique(quantiles.astype(np.float64).round(_DECIMALS))
        inner = inner[(low + margin < inner) & (inner < high - margin)]
        edges = (float(low), *inner.tolist(), float(high)) if len(inner) else ()
        features[column] = features[column].model_copy(update={"bin_edges": edges})
    encoder = spec.encoder.model_copy(update={"numeric": tuple(features)})
    return spec.model_copy(update={"encoder": encoder})


def _intervals(
    cuts: NDArray[np.float32], counts: NDArray[np.int64], shares: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """For each feature and share, the cuts on either side of that quantile."""
    cells = np.array([np.searchsorted(row, shares * row[-1]) for row in counts.cumsum(axis=1)])
    below, above = (np.clip(at, 0, cuts.shape[1] - 1) for at in (cells - 1, cells))
    return np.take_along_axis(cuts, below, axis=1), np.take_along_axis(cuts, above, axis=1)


def _answer(edge: EdgeContext[object], request: Request) -> Reply:
    """A cell counts the scaled values above one cut, up to and including the next."""
    flows, cuts = edge.split.training, request.arrays["cuts"]
    rows = len(flows) if has_rows_to_survey(flows, request.settings) else 0
    up_to = np.zeros(cuts.shape, np.int64)
    for _, part in request.spec.encoder.in_parts(flows, np.arange(rows)):
        raise_if_cancelled()
        values = np.sort(part.numeric.T[request.arrays["columns"]])
        up_to += [np.searchsorted(*pair, side="right") for pair in zip(values, cuts, strict=True)]
    return Reply.of_edge(rows, {"counts": np.diff(up_to, prepend=0, append=rows)})


def _reply(request: Request) -> dict[str, ArraySpec]:
    features, cuts = request.arrays["cuts"].shape
    return {"counts": ArraySpec((features, cuts + 1), np.int64, "counts")}


def _check(request: Request, reply: Reply) -> None:
    for of_feature in reply.arrays["counts"]:
        check_counts(of_feature, reply.rows)


BINS = Phase(
    message_type="query.bins",
    rows="training",
    answer=_answer,
    reply=_reply,
    check=_check,
    codec=lambda settings: "none",  # the counts are mostly zero, and pack well
)
