"""The one list of classes that all edges share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from shared_models.config.settings import Section
from shared_models.flows.selection import Selection
from shared_models.flows.spelling import spelling_key
from shared_models.flows.survey import Survey
from shared_models.flows.table import UNLABELLED, Label
from shared_models.util.errors import InputError

_MOST_FOR_A_THRESHOLD = 100
_TIMES_THE_REST, _FREE_ROWS = 4, 3


class FlowClass(Section):
    name: str
    benign: bool
    training_rows: int
    vouched_rows: int | None = None
    """If nearly all its rows are on so few edges that they may be invented: what others back."""


class ClassList(Section):
    task: Literal["multiclass", "binary"]
    members: tuple[FlowClass, ...]
    """Benign classes first. A network has one output for each."""
    permitted: tuple[str, ...] | None
    seen_labels: tuple[str, ...]
    """The labels of the training rows, as the data spells them."""

    @classmethod
    def from_survey(
        cls,
        survey: Survey,
        task: Literal["multiclass", "binary"],
        permitted: Iterable[str] | None,
        *,
        benign_suffices: bool = False,
        hostile: int = 0,
    ) -> Self:
        """``hostile`` is how many edges may have lied."""
        allowed = None if permitted is None else tuple(map(spelling_key, permitted))
        benign = set(map(spelling_key, survey.benign))
        spelling: dict[str, str] = {}

        def by_class(counts: Mapping[str, int]) -> Counter[tuple[bool, str]]:
            rows: Counter[tuple[bool, str]] = Counter()
            for name, count in sorted(counts.items()):
                key = spelling_key(name)
                if allowed is None or key in allowed:
                    shown = binary_name(key in benign) if task == "binary" else name
                    rows[key not in benign, spelling.setdefault(spelling_key(shown), shown)] += (
                        count
                    )
            return rows

        rows = by_class(survey.class_rows)
        holdings = list(map(by_class, survey.holdings.values())) if hostile else []

        def vouched(kind: tuple[bool, str]) -> int | None:
            rest = sum(sorted(held[kind] for held in holdings)[:-hostile])
            most = _TIMES_THE_REST * rest + _FREE_ROWS
            return most if hostile and most < rows[kind] else None

        if len(rows) < 2 and not (benign_suffices and any(not attack for attack, _ in rows)):
            found = f"only {next(iter(rows))[1]!r}" if rows else "none"
            raise InputError(f"training needs two classes or more, and the rows have {found}")
        return cls(
            task=task,
            members=tuple(
                FlowClass(
                    name=name,
                    benign=not attack,
                    training_rows=count,
                    vouched_rows=vouched((attack, name)),
                )
                for (attack, name), count in sorted(rows.items())
            ),
            permitted=allowed,
            seen_labels=tuple(sorted(survey.labels)),
        )

    def __len__(self) -> int:
        return len(self.members)

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def benign(self) -> NDArray[np.bool_]:
        return np.array([member.benign for member in self.members])

    @property
    def has_benign_rows(self) -> bool:
        return any(member.benign and member.training_rows for member in self.members)

    @property
    def can_take_a_threshold(self) -> bool:
        """With more classes, the histograms that set it would not fit a message."""
        return 0 < int(self.benign.sum()) < len(self) <= _MOST_FOR_A_THRESHOLD

    def including(self, earlier: Self) -> Self:
        """With the classes that only an earlier model has, which now have no rows."""
        keys = set(map(spelling_key, self.names))
        gone = [
            member.model_copy(update={"training_rows": 0, "vouched_rows": None})
            for member in earlier.members
            if spelling_key(member.name) not in keys
        ]
        members = sorted([*self.members, *gone], key=lambda m: (not m.benign, m.name))
        seen = tuple(sorted({*self.seen_labels, *earlier.seen_labels}))
        return self.model_copy(update={"members": tuple(members), "seen_labels": seen})

    def as_binary(self) -> Self:
        members = tuple(
            FlowClass(
                name=binary_name(benign),
                benign=benign,
                training_rows=sum(m.training_rows for m in self.members if m.benign == benign),
            )
            for benign in (True, False)
        )
        return self.model_copy(update={"task": "binary", "members": members})

    def index_of(self, label: Label) -> int:
        """The label's class, or UNLABELLED if the list has none for it."""
        name = binary_name(label.benign) if self.task == "binary" else label.class_name
        keys = [spelling_key(member.name) for member in self.members]
        if spelling_key(name) in keys:
            return keys.index(spelling_key(name))
        # Sources name benign traffic differently. With one benign class there is no doubt.
        return 0 if label.benign and self.benign.sum() == 1 else UNLABELLED

    def targets(self, flows: Selection) -> NDArray[np.int64]:
        """What to train or validate each flow against; UNLABELLED where nothing."""
        return _targets_by_label(self, flows.table.labels)[flows.label]

    def permits(self, label: Label) -> bool:
        return self.permits_name(label.class_name)

    def permits_name(self, name: str) -> bool:
        return self.permitted is None or spelling_key(name) in self.permitted


@lru_cache(maxsize=2)
def _targets_by_label(classes: ClassList, labels: tuple[Label, ...]) -> NDArray[np.int64]:
    """UNLABELLED is -1, and so picks the last entry."""
    found = [classes.index_of(label) if classes.permits(label) else UNLABELLED for label in labels]
    return np.array([*found, UNLABELLED], np.int64)


def binary_name(benign: bool) -> str:
    return "benign" if benign else "attack"
