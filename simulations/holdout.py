"""Chooses the test rows, and describes the choice."""

from dataclasses import dataclass

import numpy as np

from shared_models.flows.selection import Selection
from shared_models.flows.splits import (
    Mask,
    SplitKind,
    after_first_of_each_class,
    has_clock,
    hold_out,
    validation_split,
)
from shared_models.flows.table import UNLABELLED, FlowTable
from shared_models.util.errors import InputError
from shared_models.util.seeds import derive_rng
from simulations.config import SimulationConfig

_MIN_TRAINING_SHARE_OF_CLASS = 0.1
_DESCRIPTIONS = {
    "time": "the latest {share:.0%} of the flows",
    "grouped": "a random {share:.0%} of each class, with all copies of a row on one side",
    "random": "a random {share:.0%} of each class; copies of a row may be on both sides",
}


@dataclass(frozen=True)
class Holdout:
    training: Selection
    test: Selection
    kind: SplitKind
    """The kind of split. The edges use the same kind for their validation rows."""
    description: str


def hold_out_test(data: FlowTable, test: FlowTable | None, config: SimulationConfig) -> Holdout:
    """Use the given test data, or else split ``data``.

    The `auto` split is by time if that leaves every class in training and tests both benign and
    attack flows. Otherwise it is random, with the copies of a row kept together.
    """
    flows = Selection.whole(data)
    kind: SplitKind
    if test is not None:
        kind = validation_split(config.split, flows)
        return Holdout(flows, Selection.whole(test), kind, "the given test data, as it is")

    def split(kind: SplitKind) -> Mask:
        return hold_out(flows, kind, config.test_share, derive_rng(config.seed, "test rows"))

    why = ""
    if config.split != "auto":
        kind = config.split
    elif not has_clock(flows):
        kind, why = "grouped", " (the flows have no times)"
    else:
        planned = split("time")
        later = after_first_of_each_class(flows, planned)
        cut = later if 2 * later.sum() >= planned.sum() else planned
        if problem := _problem_with_cut(flows, cut):
            kind, why = "grouped", f" (a cut by time would {problem})"
        elif cut.sum() < planned.sum():
            why = " (the cut is later than usual, so that every class is trained on)"
            description = _DESCRIPTIONS["time"].format(share=cut.mean()) + why
            return Holdout(flows.where(~cut), flows.where(cut), "time", description)
        else:
            kind = "time"
    held = split(kind)
    if not held.any():
        raise InputError(
            f"a {kind} split of these {len(flows)} flows leaves none to test on;"
            " give --test, more data or --split random"
        )
    description = _DESCRIPTIONS[kind].format(share=config.test_share) + why
    return Holdout(flows.where(~held), flows.where(held), kind, description)


def _problem_with_cut(flows: Selection, held: Mask) -> str | None:
    """Say why a cut by time is unusable, or return None if it is fine."""
    classes = flows.class_numbers
    rows = np.bincount(classes)
    if (
        np.bincount(classes[~held], minlength=len(rows)) < _MIN_TRAINING_SHARE_OF_CLASS * rows
    ).any():
        return "leave a class out of training, or nearly"
    tested = np.setdiff1d(flows.label[held], [UNLABELLED])
    kinds = {label.benign for label in flows.table.labels}
    if {flows.table.labels[index].benign for index in tested} != kinds:
        return "not test both benign and attack flows"
    return None
