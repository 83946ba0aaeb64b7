"""An edge's privacy floor, `fewest_rows`, decides which of its flows a reply may draw on.

A parent chooses the classes, the split and the weights, and a refit's gradient has a part for each
class. So the floor applies to each class on each side of the split, before a request picks rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from shared_models.flows.selection import Selection
from shared_models.flows.spelling import spelling_key
from shared_models.flows.splits import LocalSplit, Mask
from shared_models.flows.survey import WITHHELD_CATEGORY
from shared_models.flows.table import UNLABELLED, Rows


@dataclass(frozen=True)
class PrivacyFloor:
    fewest_rows: int

    def split(self, flows: Selection, held_out: Mask) -> LocalSplit:
        """Split the flows so that each side has at least `fewest_rows` of a class, or none.

        A smaller class is left out. If training has too few rows, it takes some of the ``held_out``
        ones. If validation then has too few, it also scores the latest training rows.
        """
        if self.fewest_rows <= 1:
            return LocalSplit(flows.where(~held_out), flows.where(held_out))
        classes, training, validation = _class_groups(flows), ~held_out, held_out.copy()
        for code in np.unique(classes):
            members = classes == code
            if members.sum() < self.fewest_rows:
                training[members] = validation[members] = False
                continue
            moved = np.flatnonzero(members & validation)[: self._shortfall(members & training)]
            training[moved], validation[moved] = True, False
            if (members & held_out).any():
                latest_first = np.flatnonzero(members & training)[::-1]
                validation[latest_first[: self._shortfall(members & validation)]] = True
        flows = self._without_rare_categories(flows, training | validation)
        return LocalSplit(flows.where(training), flows.where(validation))

    def withheld_classes(self, flows: Selection) -> list[str]:
        """The names of the classes that have too few flows to be used."""
        classes = _class_groups(flows)
        labels = np.unique(flows.label[np.bincount(classes)[classes] < self.fewest_rows])
        return sorted({flows.table.labels[at].class_name for at in labels if at != UNLABELLED})

    def _shortfall(self, rows: Mask) -> int:
        return max(self.fewest_rows - int(rows.sum()), 0)

    def _without_rare_categories(self, flows: Selection, counted: Mask) -> Selection:
        """Hide rare category values in every phase, as a parent can put any guess in an encoder."""
        table, categories = flows.table, []
        for column, names in enumerate(table.categories):
            counts = np.bincount(table.codes[flows.rows[counted], column], minlength=len(names))
            pairs = zip(names, counts >= self.fewest_rows, strict=True)
            categories.append(
                tuple(name if is_common else WITHHELD_CATEGORY for name, is_common in pairs)
            )
        return replace(flows, table=replace(table, categories=tuple(categories)))


def _class_groups(flows: Selection) -> Rows:
    """Number the finest groups that a class list can tell apart. Unlabelled flows are one group."""
    kinds = [(spelling_key(label.class_name), label.benign) for label in flows.table.labels]
    codes = {kind: code for code, kind in enumerate(kinds)}
    return np.array([*map(codes.get, kinds), len(kinds)], np.int64)[flows.label]
