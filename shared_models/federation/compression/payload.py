"""The content of a compressed message: a JSON header and groups of arrays, deflated together."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from shared_models.federation.flower import ConfigRecord, RecordDict
from shared_models.federation.wire import LARGEST_FRAME
from shared_models.model.weights import Arrays

PAYLOAD = "parcel"
EXACT = "exact"
"""The group of the arrays that no codec has touched."""
_HEADER = "note"


def is_compressed(content: RecordDict) -> bool:
    return PAYLOAD in content


def pack(header: Mapping[str, Any], groups: Mapping[str, Arrays]) -> RecordDict:
    arrays = {
        f"{group}/{name}": np.ascontiguousarray(array)
        for group, members in groups.items()
        for name, array in members.items()
    }
    arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return RecordDict(
        {PAYLOAD: ConfigRecord({"zlib": zlib.compress(safetensors.numpy.save(arrays))})}
    )


def unpack(content: RecordDict) -> tuple[dict[str, Any], dict[str, Arrays]]:
    packed, inflater = content.config_records[PAYLOAD]["zlib"], zlib.decompressobj()
    if not isinstance(packed, bytes):
        raise ValueError("a payload that is not bytes")
    data = inflater.decompress(packed, LARGEST_FRAME)
    if not inflater.eof:
        raise ValueError(f"a payload that is cut short, or holds over {LARGEST_FRAME >> 20} MiB")
    arrays = safetensors.numpy.load(data)
    header = json.loads(arrays.pop(_HEADER).tobytes())
    groups: dict[str, Arrays] = {}
    for key, array in arrays.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = array
    return header, groups
