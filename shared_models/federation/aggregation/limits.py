"""How much a child may claim beside its siblings, and how many children a rule needs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from shared_models.config.settings import Rule, Settings
from shared_models.util.errors import InputError

Sizes = NDArray[np.float64]
FEWEST_CHILDREN: Mapping[Rule, int] = {"median": 3, "trimmed-mean": 3, "multi-krum": 5}
_ABOVE_THE_NEXT, _OF_THE_REST = 1.5, 1 / 3
_WITHOUT_A_MAJORITY = 4
"""Of two children either may be the liar, so the limit is this much looser."""


def tolerated(rule: Rule, share: float, children: int) -> int:
    """How many of the children may be hostile."""
    if children < 2:
        return 0
    if rule in ("mean", "clip"):
        return 1
    most = (children - 3 if rule == "multi-krum" else children - 1) // 2
    return max(min(int(share * children), most), 1)


def without_largest(sizes: Sizes, hostile: int) -> Sizes:
    """Each column, ascending, without the largest entries, which may be lies."""
    return np.sort(sizes, axis=0)[: len(sizes) - hostile]


def row_cap(claims: Sequence[int], hostile: int) -> int | None:
    """The most rows or edges that one claim counts for. A claim of none vouches for nothing."""
    sizes = np.array([claim for claim in claims if claim], np.float64)
    if len(sizes) < 2:
        return None
    hostile = max(min(hostile, (len(sizes) - 1) // 2), 1)
    rest = without_largest(sizes, hostile)
    limit = max(_ABOVE_THE_NEXT * rest[-1], _OF_THE_REST * rest.sum() / hostile)
    return int(np.ceil(limit * (_WITHOUT_A_MAJORITY if len(sizes) == 2 else 1)))


def rescale_counts(counts: NDArray[np.int64], total: int) -> NDArray[np.int64]:
    """Whole counts in about the same proportions, which add up to ``total``."""
    running = counts.ravel().cumsum(dtype=np.float64)
    if not len(running) or running[-1] <= total:
        return counts
    marks = np.rint(running / running[-1] * total).astype(np.int64)
    fewer: NDArray[np.int64] = np.diff(marks, prepend=0).reshape(counts.shape)
    return fewer


def refuse_unfit_rules(settings: Settings, edges_under: Mapping[str, int], at_cloud: int) -> None:
    """A rule that has too few children, or that top-k would stall."""
    tiers = [(False, "the cloud", at_cloud)]
    tiers += [(True, *min(edges_under.items(), key=lambda site: site[1]))] if edges_under else []
    faults = []
    for of_edges, parent, children in tiers:
        tier, key = settings.tier(of_edges=of_edges), "gateways" if of_edges else "cloud"
        asked = settings.sample_size(children) if of_edges or not edges_under else children
        if asked < (needed := FEWEST_CHILDREN.get(tier.rule, 1)):
            has = f"has {children}" + (
                f", of which edge_share draws {asked}" if asked < children else ""
            )
            fitting = "median" if asked >= FEWEST_CHILDREN["median"] else "clip"
            faults.append(
                f"{tier.rule} needs {needed} children in a round, and {parent} {has}:"
                f" set aggregation.{key} to another rule, such as {fitting}"
            )
        elif tier.up == "top-k" and tier.rule in ("median", "trimmed-mean"):
            faults.append(
                f"the {tier.rule} of top-k's sparse updates is mostly zero, so {parent} would learn"
                f" little: set compress.to_{key} to int8, or aggregation.{key} to clip"
            )
    if faults:
        raise InputError("; ".join(faults))
