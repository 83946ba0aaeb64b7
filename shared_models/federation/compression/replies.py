"""Compresses each array of a reply in the way that suits its kind."""

import math
from collections.abc import Callable
from dataclasses import replace

from shared_models.config.settings import Codec
from shared_models.federation.compression import codecs
from shared_models.federation.compression.payload import EXACT, is_compressed, pack, unpack
from shared_models.federation.flower import RecordDict
from shared_models.federation.messages import Reply, Request
from shared_models.federation.phase import Phase
from shared_models.model.weights import Arrays


def encode_reply(
    reply: Reply,
    phase: Phase,
    request: Request,
    codec: Codec,
    encode_update: Callable[[codecs.Floats], Arrays],
) -> RecordDict:
    """Weights go as their difference from the request's, through ``encode_update``."""
    dense_codec: Codec = "fp16" if codec == "fp16" else "int8"
    groups = {}
    for name, spec in phase.reply(request).items():
        if spec.kind == "weights":
            groups[name] = encode_update(reply.arrays[name] - request.arrays[name])
        elif spec.kind == "gradients" and phase.codec:
            groups[name] = codecs.encode(reply.arrays[name], phase.codec(request.settings))
        elif spec.kind == "gram" and codec != "none":
            groups[name] = codecs.encode_gram(reply.arrays[name], dense_codec)
    groups[EXACT] = {name: array for name, array in reply.arrays.items() if name not in groups}
    return pack(reply.header() | {"rows": reply.rows}, groups)


def decode_reply(content: RecordDict, phase: Phase, request: Request) -> Reply:
    """Shapes come from the request, so that a few bytes cannot ask for much memory."""
    if not is_compressed(content):
        return Reply.from_content(content)
    header, groups = unpack(content)
    reply = Reply.from_header(header, header["rows"], groups.pop(EXACT, {}))
    specs, arrays = phase.reply(request), {}
    for name, parts in groups.items():
        shape, _, kind = specs[name]
        if kind == "gram":
            arrays[name] = codecs.decode_gram(parts, shape)
        else:
            arrays[name] = codecs.decode(parts, math.prod(shape)).reshape(shape)
        if kind == "weights":
            arrays[name] += request.arrays[name]
    return replace(reply, arrays=reply.arrays | arrays)
