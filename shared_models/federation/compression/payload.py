"""A compressed message's content: JSON and groups of arrays, deflated together."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from shared_models.deployment.link.frames import LARGEST_FRAME
from shared_models.federation.flower import ConfigRecord, RecordDict
from shared_models.federation.messages import Arrays

PAYLOAD = "parcel"
_NOTE = "note"


def wrap(note: Mapping[str, Any], groups: Mapping[str, Arrays]) -> RecordDict:
    arrays = {
        f"{group}/{name}": np.ascontiguousarray(array)
        for group, members in groups.items()
        for name, array in members.items()
    }
    arrays[_NOTE] = np.frombuffer(json.dumps(note).encode(), np.uint8)
    return RecordDict(
        {PAYLOAD: ConfigRecord({"zlib": zlib.compress(safetensors.numpy.save(arrays))})}
    )


def unwrap(content: RecordDict) -> tuple[dict[str, Any], dict[str, Arrays]]:
    packed, inflater = content.config_records[PAYLOAD]["zlib"], zlib.decompressobj()
    if not isinstance(packed, bytes):
        raise ValueError("a parcel that is not bytes")
    data = inflater.decompress(packed, LARGEST_FRAME)
    if not inflater.eof:
        raise ValueError(f"a parcel that is cut short, or holds over {LARGEST_FRAME >> 20} MiB")
    arrays = safetensors.numpy.load(data)
    note = json.loads(arrays.pop(_NOTE).tobytes())
    groups: dict[str, Arrays] = {}
    for key, array in arrays.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = array
    return note, groups
