"""A reply as a parcel. Weights go as their difference from the request's."""

import math
from dataclasses import replace

from shared_models.config.settings import Codec
from shared_models.federation.compression import codecs
from shared_models.federation.compression.payload import unwrap, wrap
from shared_models.federation.flower import RecordDict
from shared_models.federation.messages import Arrays, Reply, Request
from shared_models.federation.phases import Phase

_PRODUCTS = ("curvature", "moments")


def pack_reply(reply: Reply, codec: Codec, update: Arrays | None) -> RecordDict:
    """``update`` is the coded difference, which stands in for the parameters."""
    exact, groups = dict(reply.arrays), {}
    if update is not None:
        groups["parameters"] = update
    if codec != "none":
        fine: Codec = "fp16" if codec == "fp16" else "int8"
        for name in _PRODUCTS:
            if name in exact:
                groups[name] = codecs.encode_products(exact[name], fine)
        if "gradient" in exact:
            groups["gradient"] = codecs.encode_series(exact["gradient"], fine)
    groups["exact"] = {name: array for name, array in exact.items() if name not in groups}
    return wrap(reply.report() | {"rows": reply.rows}, groups)


def unpack_reply(content: RecordDict, phase: Phase, request: Request) -> Reply:
    """Sizes come from the request, so that a few bytes cannot ask for much memory."""
    note, groups = unwrap(content)
    reply = Reply.of(note["rows"], note, groups.pop("exact", {}))
    expected, arrays = phase.arrays(request), {}
    for name, parts in groups.items():
        shape = expected[name].shape
        if name in _PRODUCTS:
            arrays[name] = codecs.decode_products(parts, shape)
        elif name == "gradient":
            arrays[name] = codecs.decode_series(parts, shape)
        else:
            arrays[name] = codecs.decode(parts, math.prod(shape)).reshape(shape)
    if "parameters" in arrays:
        arrays["parameters"] += request.arrays["parameters"]
    return replace(reply, arrays=reply.arrays | arrays)
