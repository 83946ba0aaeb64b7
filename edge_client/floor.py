"""An edge's privacy floor, `fewest_rows`, decides which of its flows a reply may draw on.

A parent chooses the classes, the split and the weights, and a refit's gradient has a part for each
class. So the floor holds for each class on each side of the split, before any request
picks rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from shared_models.flows.selection import Selection
from shared_models.flows.spelling import spelling_key
from shared_models.flows.splits import LocalSplit, Mask
from shared_models.flows.survey import WITHHELD_CATEGORY
from shared_models.flows.table import UNLABELLED, Rows


@dataclass(frozen=True)
class Floor:
    fewest_rows: int

    def split(self, flows: Selection, held: Mask) -> LocalSplit:
        """Each side gets at least `fewest_rows` flows of a class, or none of them.

        A smaller class is left out. Training takes the rows that it lacks from the ``held`` ones,
        and validation then also scores as many training rows as it lacks.
        """
        if self.fewest_rows <= 1:
            return LocalSplit(flows.where(~held), flows.where(held))
        classes, training, validation = _classes(flows), ~held, held.copy()
        for code in np.unique(classes):
            members = classes == code
            if members.sum() < self.fewest_rows:
                training[members] = validation[members] = False
                continue
            moved = np.flatnonzero(members & validation)[: self._shortfall(members & training)]
            training[moved], validation[moved] = True, False
            if (members & held).any():
                latest_first = np.flatnonzero(members & training)[::-1]
                validation[latest_first[: self._shortfall(members & validation)]] = True
        flows = self._without_rare_categories(flows, training | validation)
        return LocalSplit(flows.where(training), flows.where(validation))

    def withheld_classes(self, flows: Selection) -> list[str]:
        classes = _classes(flows)
        labels = np.unique(flows.label[np.bincount(classes)[classes] < self.fewest_rows])
        return sorted({flows.table.labels[at].class_name for at in labels if at != UNLABELLED})

    def _shortfall(self, rows: Mask) -> int:
        return max(self.fewest_rows - int(rows.sum()), 0)

    def _without_rare_categories(self, flows: Selection, counted: Mask) -> Selection:
        """Such a value is hidden in every phase, as a parent can put any guess in an encoder."""
        table, categories = flows.table, []
        for column, names in enumerate(table.categories):
            counts = np.bincount(table.codes[flows.rows[counted], column], minlength=len(names))
            pairs = zip(names, counts >= self.fewest_rows, strict=True)
            categories.append(
                tuple(name if is_common else WITHHELD_CATEGORY for name, is_common in pairs)
            )
        return replace(flows, table=replace(table, categories=tuple(categories)))


def _classes(flows: Selection) -> Rows:
    """Numbers the smallest groups of flows that a class list can tell apart. Unlabelled is one."""
    kinds = [(spelling_key(label.class_name), label.benign) for label in flows.table.labels]
    codes = {kind: code for code, kind in enumerate(kinds)}
    return np.array([*map(codes.get, kinds), len(kinds)], np.int64)[flows.label]
