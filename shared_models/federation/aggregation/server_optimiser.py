"""The cloud's step towards the merged weights: plain, with momentum, or with Adam.

FedAvgM is from Hsu et al. (2019), and FedAdam from Reddi et al. (2021), with Flower's bias
correction. Only the parameters take the step: extrapolating a variance could make it negative.
"""

import numpy as np

from shared_models.config.settings import ServerSettings
from shared_models.model.weights import PARAMETERS, Arrays


def server_step(
    settings: ServerSettings, current: Arrays, merged: Arrays, state: Arrays, number: int
) -> tuple[Arrays, Arrays]:
    """The next weights and optimiser state, for step ``number`` (from 1). State starts empty."""
    if settings.optimiser == "sgd" and settings.momentum == 0 and settings.learning_rate == 1:
        return merged, {}
    update = np.subtract(merged[PARAMETERS], current[PARAMETERS], dtype=np.float64)
    first = settings.momentum * state.get("first", 0.0)
    if settings.optimiser == "sgd":
        step = first + update
        state = {"first": step}
    else:
        state = {
            "first": first + (1 - settings.momentum) * update,
            "second": settings.beta2 * state.get("second", 0.0) + (1 - settings.beta2) * update**2,
        }
        correction = (1 - settings.beta2 ** (number + 1)) ** 0.5
        correction /= 1 - settings.momentum ** (number + 1)
        step = correction * state["first"] / (np.sqrt(state["second"]) + settings.tau)
    parameters = current[PARAMETERS] + settings.learning_rate * step
    return merged | {PARAMETERS: parameters.astype(np.float32)}, state
