"""Runs an exported model. No other module imports ONNX Runtime."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # its official builds send telemetry by default

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from shared_models.flows.encoder import Encoded
from shared_models.flows.table import Rows

INPUTS = ("numeric", "codes", "positions")
OUTPUT = "logits"
_FATAL_ONLY = 4
_EXTERNAL_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


class OnnxSession:
    def __init__(self, exported: bytes, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        # While a detector switches models, the old and the new would each hold an arena.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # A model may come from another box, and must not name files of this one as its weights.
        options.add_session_config_entry(_EXTERNAL_WEIGHTS_FOLDER, os.devnull)
        self._session = onnxruntime.InferenceSession(exported, options, ["CPUExecutionProvider"])
        self._input_names = {given.name for given in self._session.get_inputs()}

    def __call__(self, flows: Encoded, positions: Rows) -> NDArray[np.float32]:
        """Return logits as windows by flows by classes. ``positions`` index each window's flows."""
        given = zip(INPUTS, (*flows, positions), strict=True)
        logits: NDArray[np.float32] = self._session.run(
            None, {name: array for name, array in given if name in self._input_names}
        )[0]
        return logits
