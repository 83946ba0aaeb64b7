"""An edge's part in the publish check: what a finished model calls the edge's labelled flows."""

import numpy as np

from shared_models.federation.check_request import cut_of, true_classes_of
from shared_models.federation.messages import Request
from shared_models.flows.selection import Selection
from shared_models.flows.splits import rows_to_check
from shared_models.flows.table import UNLABELLED
from shared_models.model.metrics import Confusion
from shared_models.model.predictions import Predictions
from shared_models.networks.base import Network
from shared_models.networks.scoring import score_flows


def count_verdicts(
    network: Network, request: Request, flows: Selection, validation: Selection
) -> Confusion:
    """True classes by the model's own. The rows depend on the split, and never on the model.

    ``flows`` are those of both shares, so that windows are the detector's.
    """
    classes, true_classes = request.spec.classes, true_classes_of(request)
    targets = true_classes.targets(flows)
    wanted = rows_to_check(flows, np.isin(flows.rows, validation.rows)) & (targets != UNLABELLED)
    logits = score_flows(network, request.spec, flows, wanted)
    predicted = Predictions.at(logits, classes.benign, cut_of(request)).predicted
    counts = np.zeros((len(true_classes), len(classes)), np.int64)
    np.add.at(counts, (targets[wanted], predicted), 1)
    return counts
