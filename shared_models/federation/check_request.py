"""What a request of the publish check carries beside a model's weights."""

import numpy as np

from shared_models.federation.messages import Arrays, Request
from shared_models.flows.classes import ClassList


def check_arrays(true_classes: ClassList, cut: float | None) -> Arrays:
    """Two models have different classes, so rows are counted under a list that covers both."""
    return {
        "true-classes": np.frombuffer(true_classes.model_dump_json().encode(), np.uint8),
        "cut": np.array([] if cut is None else [cut], np.float64),
    }


def true_classes_of(request: Request) -> ClassList:
    return ClassList.model_validate_json(request.arrays["true-classes"].tobytes())


def cut_of(request: Request) -> float | None:
    return next(map(float, request.arrays["cut"]), None)
