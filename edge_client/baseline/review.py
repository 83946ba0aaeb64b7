"""Which of a node's flows are normal. It is decided afresh at each refresh, by today's rules.

A benign flow that is like the baseline is learned at once. One that raised an alert waits, until
it has gone on for long enough or its label vouches for it. So an attack under a broad benign rule
is not learned unless it keeps coming back, and never before it has alerted.
"""

import time
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import combined
from edge_client.baseline.budget import DAY
from edge_client.baseline.distances import MISMATCH, Places, nearest_distances, squared_distances
from edge_client.baseline.folder import SiteBaseline
from edge_client.baseline.points import DEVICE
from edge_client.baseline.report import Learned
from edge_client.baseline.sample import MOST_FLOWS, as_sample, thinned
from edge_client.ingest.datasets.catalogue import ANY_TABLE, catalogue
from edge_client.ingest.labelling.rules import RuleSet
from shared_models.flows.spelling import label_key
from shared_models.flows.splits import Mask

Signatures = Callable[[pl.DataFrame], Mask]
"""Which of these flows have an alert of Suricata's."""

_POINTS = ["values", "counts", "keys", "time", "alerted"]
_HOUR = 3600
_SOONEST_RETURN, _LATEST_RETURN = 4 * _HOUR, 50 * _HOUR
_KEPT_DAYS = 60
_MOST_WAITING, _MOST_UNLABELLED = 3000, 5000
_NEAR_MISS, _SLIGHT = 1 / 3, 1.5
"""In thresholds."""
_FEW, _BURST = 3, 20
_ROWS_AT_ONCE = 48


def reviewed(
    sample: pl.DataFrame,
    current: SiteBaseline | None,
    book: RuleSet,
    benign_names: tuple[str, ...],
    signatures: Signatures,
) -> tuple[pl.DataFrame, list[Learned]]:
    """The sample within its bounds, with `is_learned` and `is_counted`; and what is new in it."""
    is_attack, is_benign, is_vouched = _labels(sample, book, benign_names)
    # What has long been normal here stays so, whatever a new model makes of it.
    is_settled = ~(sample["is_fresh"] | sample["waits"]).to_numpy()
    is_usual = _is_mostly(sample, sample["is_learned"].to_numpy(), is_settled)
    resembles = sample["resembles"].to_numpy() & ~is_vouched
    resembles &= ~is_usual | sample["waits"].to_numpy()
    # A classifier's false alarms are scattered among like flows. An attack that it knows is not.
    is_suspect = _is_mostly(sample, resembles) & ~is_vouched & ~is_usual
    taken, is_false_alarm = np.zeros((2, len(sample)), np.bool_)
    if current:
        sample, is_false_alarm = _with_near_misses(sample, current)
        candidates = sample["waits"].to_numpy() & is_benign & ~is_suspect
        taken[candidates] = _comes_back(sample[_POINTS].filter(candidates), current)
        if (candidates := taken | (candidates & is_vouched)).any():
            has_signature = sample["has_signature"].to_numpy(writable=True)
            has_signature[candidates] |= signatures(sample.filter(candidates))
            sample = sample.with_columns(has_signature=has_signature)
            is_attack |= has_signature
        if taken.any() and is_attack.any():
            points = sample[_POINTS]
            taken[taken] = ~_is_near(points.filter(taken), points.filter(is_attack), current)
    else:
        sample = sample.with_columns(waits=sample["waits"].to_numpy() | _is_in_a_burst(sample))
    is_benign &= ~is_attack
    taken = (taken & ~resembles | is_vouched) & is_benign & sample["waits"].to_numpy()
    news = _described(sample.with_columns(is_vouched=is_vouched).filter(taken, "alerted"))
    waits, is_local = sample["waits"].to_numpy() & ~taken, sample["is_local"].to_numpy()
    sample = sample.with_columns(
        waits=waits,
        is_fresh=False,
        is_local=(taken & ~is_vouched) | is_local | _is_mostly(sample, is_local, is_settled),
        is_benign=is_benign,
        is_learned=is_benign & ~is_suspect & ~waits & ~resembles,
        is_counted=is_benign & ~is_suspect & (~waits | (is_false_alarm & ~resembles)),
    )
    is_old = _is_old(sample, is_benign)
    pools = (
        (is_old, 0),
        (~is_old & is_benign & ~waits, MOST_FLOWS),
        (~is_old & is_benign & waits, _MOST_WAITING),
        (~is_old & ~is_benign, _MOST_UNLABELLED),
    )
    return thinned(sample, pools), news


def _with_near_misses(sample: pl.DataFrame, current: SiteBaseline) -> tuple[pl.DataFrame, Mask]:
    """Odd flows around an alert wait with it, or an attack would be learned from its start.

    Also gives the flows that may be false alarms: their device's alerts were slight, or few.
    """
    novelty, threshold = sample["novelty"].to_numpy(writable=True), current.report.threshold
    waits = sample["waits"].to_numpy(writable=True)
    if (early := np.isnan(novelty) & ~sample["is_learned"].to_numpy()).any():
        # From before the first baseline, and no part of it.
        novelty[early] = current.baseline.scores(sample[_POINTS].filter(early))
        waits |= early & (novelty >= threshold)
    height = np.nan_to_num(novelty / threshold)
    peak = _in_the_hours_around(sample, height * waits, np.maximum)
    alerts = _in_the_hours_around(
        sample, sample["weight"].to_numpy() * (waits & (height >= 1)), np.add
    )
    waits |= sample["is_fresh"].to_numpy() & (peak >= 1) & (height >= _NEAR_MISS)
    sample = sample.with_columns(pl.Series("novelty", novelty, nan_to_null=True), waits=waits)
    return sample, (peak < _SLIGHT) | (alerts <= _FEW)


def _is_in_a_burst(sample: pl.DataFrame) -> Mask:
    """Of first contacts or unanswered flows. A scan among the first flows is not taken on trust."""
    counts = np.nan_to_num(sample["counts"].to_numpy()[:, 1:]).max(axis=1)
    found: Mask = (counts >= 2) & (_in_the_hours_around(sample, counts, np.maximum) >= _BURST)
    return found


def still_benign(
    learned: Sequence[Learned], book: RuleSet, benign_names: tuple[str, ...]
) -> tuple[Learned, ...]:
    """Without what a rule has since marked as an attack."""
    rows = [(one.source, one.destination, one.port, one.first_seen) for one in learned]
    columns = {"src_ip": pl.String, "dest_ip": pl.String, "dest_port": pl.Int32, "time": pl.Float64}
    flows = as_sample(pl.DataFrame(rows, columns, orient="row"))
    return tuple(compress(learned, ~_labels(flows, book, benign_names)[0])) if rows else ()


def waiting_flows(sample: pl.DataFrame) -> int:
    """Benign-labelled flows that have alerted lately, and may yet be learned."""
    is_recent = pl.col("time") >= pl.col("time").max() - _LATEST_RETURN
    return round(sample.filter("is_benign", "waits", "alerted", is_recent)["weight"].sum())


def _labels(
    sample: pl.DataFrame, book: RuleSet, benign_names: tuple[str, ...]
) -> tuple[Mask, Mask, Mask]:
    """Attacks, benign flows, and those of them that somebody has looked back on and vouched for:
    by a label in their file, or by a rule whose period is over."""
    benign_keys = set(map(label_key, (*benign_names, *catalogue()[ANY_TABLE].benign)))
    is_attack = sample["has_signature"].to_numpy(writable=True)
    is_vouched = sample["label"].fill_null(False).to_numpy(writable=True)
    is_benign = is_vouched.copy()
    starts = sample["start"].fill_null(sample["time"]).to_numpy()
    for rule, fits in zip(book.rules, book.matches(sample, starts), strict=True):
        if label_key(rule.label) in benign_keys:
            is_benign |= fits
            is_vouched |= fits & (book.period(rule)[1] <= time.time())
        else:
            is_attack |= fits
    is_attack |= (~sample["label"]).fill_null(False).to_numpy()
    return is_attack, is_benign & ~is_attack, is_vouched & ~is_attack


def _is_mostly(sample: pl.DataFrame, flags: Mask, among: Mask | bool = True) -> Mask:
    """Flows of a device, service and size of which most have the flag."""
    habits = combined(sample["behaviour"].to_numpy(), *sample["keys"].to_numpy().T)
    habit, weights = np.unique(habits, return_inverse=True)[1], sample["weight"].to_numpy() * among
    return (2 * np.bincount(habit, weights * flags) > np.bincount(habit, weights))[habit]


def _is_old(sample: pl.DataFrame, is_benign: Mask) -> Mask:
    """By each device's own latest benign flow, so that a rule whose period is over still holds."""
    times, device = sample["time"].to_numpy(), sample["keys"].to_numpy()[:, DEVICE]
    past = np.where(times <= time.time(), times, -np.inf)  # a wild time must not age the rest

    def latest_of(keys: NDArray[np.integer]) -> NDArray[np.float64]:
        kinds, kind = np.unique(keys, return_inverse=True)
        np.maximum.at(latest := np.full(len(kinds), -np.inf), kind, past)
        return latest[kind]

    is_stale = times < latest_of(combined(device, is_benign.view(np.uint8))) - _KEPT_DAYS * DAY
    is_gone = np.fmax(latest_of(device), times) < past.max() - 2 * _KEPT_DAYS * DAY
    is_old: Mask = (is_stale | is_gone) & (sample["origin"] == "log").to_numpy()
    return is_old


def _in_the_hours_around(
    sample: pl.DataFrame, values: NDArray[np.floating], combine: np.ufunc
) -> NDArray[np.float64]:
    """For each flow, its device's values in its hour and the two beside it, combined."""
    device = sample["keys"].to_numpy()[:, DEVICE]
    hour = (np.nan_to_num(sample["time"].to_numpy()) // _HOUR).astype(np.int64)
    hours, places = np.unique(
        [combined(device, hour + step) for step in (0, -1, 1)], return_inverse=True
    )
    places, of_hour = places.reshape(3, -1), np.zeros(len(hours))
    combine.at(of_hour, places[0], values.astype(np.float64))
    found: NDArray[np.float64] = combine.reduce(of_hour[places])
    return found


def _places(flows: pl.DataFrame, current: SiteBaseline) -> Places:
    """With every device told apart, also one that the baseline does not know."""
    return Places(current.baseline.places(flows).numbers, flows["keys"].to_numpy())


def _reach(current: SiteBaseline) -> float:
    """Within this two flows are the same behaviour, which another device or port never is."""
    return min(current.report.threshold, 0.95 * MISMATCH)


def _comes_back(waiting: pl.DataFrame, current: SiteBaseline) -> Mask:
    """Flows of a behaviour that has alerted three times, each 4 to 50 hours after the last."""
    found = np.zeros(len(waiting), np.bool_)
    if not len(waiting):
        return found
    order = np.argsort(times := waiting["time"].to_numpy())
    places, times = _places(waiting, current).take(order), times[order]
    alerted = waiting["alerted"].to_numpy()[order]
    # A few of each hour's alerts, of each kind of flow, are enough to find a middle visit by.
    kinds = combined(
        *np.column_stack([times // _HOUR, places.numbers]).astype(np.int64).T, *places.keys.T
    )
    middles = np.flatnonzero(alerted)[np.sort(np.unique(kinds[alerted], return_index=True)[1])]
    for some in np.array_split(middles, len(middles) // _ROWS_AT_ONCE + 1) if len(middles) else ():
        ends = times[some[0]] - _LATEST_RETURN, times[some[-1]] + _LATEST_RETURN + 1
        around = slice(*np.searchsorted(times, ends))
        later = (times[around] - times[some, None]).astype(np.float32)
        alike = squared_distances(places.take(some), places.take(around)) < _reach(current) ** 2
        alike &= np.abs(later) <= _LATEST_RETURN
        returns = np.where(alike & alerted[around], later, 0)
        is_middle = (returns.min(axis=1) <= -_SOONEST_RETURN) & (
            returns.max(axis=1) >= _SOONEST_RETURN
        )
        found[order[around]] |= alike[is_middle].any(axis=0)
    return found


def _is_near(flows: pl.DataFrame, others: pl.DataFrame, current: SiteBaseline) -> Mask:
    ours, theirs = (_places(rows, current) for rows in (flows, others))
    width = min(ours.numbers.shape[1], theirs.numbers.shape[1])
    near: Mask = nearest_distances(Places(ours.numbers[:, :width], ours.keys), theirs) < _reach(
        current
    )
    return near


def _described(taken: pl.DataFrame) -> list[Learned]:
    groups = taken.group_by("src_ip", "behaviour", maintain_order=True).agg(
        source=pl.first("src_ip"),
        destination=pl.first("dest_ip"),
        destinations=pl.n_unique("dest_ip"),
        protocol=pl.first("proto"),
        port=pl.first("dest_port"),
        ports=pl.n_unique("dest_port"),
        flows=pl.sum("weight").round().cast(pl.Int64),
        first_seen=pl.min("time").fill_nan(0),
        last_seen=pl.max("time").fill_nan(0),
        why=pl.when(pl.col("is_vouched").all())
        .then(pl.lit("it is labelled benign"))
        .otherwise(pl.lit("it went on")),
    )
    # A false alarm or two under a rule that vouches for them is no new behaviour.
    groups = groups.filter((pl.col("flows") > 2) | (pl.col("why") == "it went on"))
    rows = groups.sort("last_seen", descending=True).drop("src_ip", "behaviour").to_dicts()
    return list(map(Learned.model_validate, rows))
