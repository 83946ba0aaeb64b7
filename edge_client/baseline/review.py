"""Decides which of a node's flows are learned as normal. Each refresh applies the current rules.

A benign flow that is close to the baseline is learned at once. One that raised an alert waits until
it has recurred for long enough, or until a label confirms it. This guards against poisoning: an
attack under a broad benign rule is learned only if it keeps recurring, and never before it alerts.
"""

import time
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_client.baseline.activity import combine_keys
from edge_client.baseline.distances import MISMATCH, Embedding, nearest_distances, squared_distances
from edge_client.baseline.folder import SiteBaseline
from edge_client.baseline.points import DEVICE
from edge_client.baseline.report import LearnedBehaviour
from edge_client.baseline.sample import MAX_FLOWS, thin_sample, with_default_columns
from edge_client.ingest.datasets.catalogue import ANY_TABLE, catalogue
from edge_client.ingest.labelling.rules import RuleSet
from shared_models.flows.spelling import label_key
from shared_models.flows.splits import Mask
from shared_models.util.durations import DAY, HOUR

SignatureCheck = Callable[[pl.DataFrame], Mask]
"""A function that flags the flows on which Suricata has alerted."""

_POINTS = ["values", "counts", "keys", "time", "alerted"]
_SOONEST_RETURN, _LATEST_RETURN = 4 * HOUR, 50 * HOUR
_KEPT_DAYS = 60
_MAX_WAITING, _MAX_UNLABELLED = 3000, 5000
_NEAR_MISS, _SLIGHT = 1 / 3, 1.5
"""These are novelty scores, as multiples of the threshold."""
_FEW_ALERTS, _BURST_FLOWS = 3, 20
_ROWS_AT_ONCE = 48


def review_sample(
    sample: pl.DataFrame,
    current: SiteBaseline | None,
    rules: RuleSet,
    benign_names: tuple[str, ...],
    check_signatures: SignatureCheck,
) -> tuple[pl.DataFrame, list[LearnedBehaviour]]:
    """Decide which rows are learned, and return the thinned sample and the new behaviours."""
    is_attack, is_benign, is_confirmed = _label_masks(sample, rules, benign_names)
    is_settled = ~(sample["is_fresh"] | sample["waits"]).to_numpy()
    resembles, is_suspect = _classifier_objections(sample, is_confirmed, is_settled)
    recurs, is_false_alarm = np.zeros((2, len(sample)), np.bool_)
    if current:
        sample, is_false_alarm = _hold_back_near_misses(sample, current)
        candidates = sample["waits"].to_numpy() & is_benign & ~is_suspect
        recurs[candidates] = _is_recurring(sample[_POINTS].filter(candidates), current)
        sample = _mark_signatures(sample, recurs | (candidates & is_confirmed), check_signatures)
        is_attack |= sample["has_signature"].to_numpy()
        if recurs.any() and is_attack.any():
            points = sample[_POINTS]
            recurs[recurs] = ~_is_near(points.filter(recurs), points.filter(is_attack), current)
    else:
        sample = sample.with_columns(waits=sample["waits"].to_numpy() | _is_in_burst(sample))
    is_benign &= ~is_attack
    accepted = (recurs & ~resembles | is_confirmed) & is_benign & sample["waits"].to_numpy()
    learned = sample.with_columns(is_confirmed=is_confirmed).filter(accepted, "alerted")
    waits, is_local = sample["waits"].to_numpy() & ~accepted, sample["is_local"].to_numpy()
    sample = sample.with_columns(
        waits=waits,
        is_fresh=False,
        is_local=(accepted & ~is_confirmed) | is_local | _is_mostly(sample, is_local, is_settled),
        is_benign=is_benign,
        is_learned=is_benign & ~is_suspect & ~waits & ~resembles,
        is_counted=is_benign & ~is_suspect & (~waits | (is_false_alarm & ~resembles)),
    )
    return _prune(sample), _list_behaviours(learned)


def _classifier_objections(
    sample: pl.DataFrame, is_confirmed: Mask, is_settled: Mask
) -> tuple[Mask, Mask]:
    """Flows that resemble a known attack, and flows whose pattern mostly does.

    A classifier's false alarms are scattered among similar flows, and a real attack's are not. A
    pattern that has long been normal here stays normal, whatever a new model predicts.
    """
    is_usual = _is_mostly(sample, sample["is_learned"].to_numpy(), is_settled)
    resembles = sample["resembles"].to_numpy() & ~is_confirmed
    resembles &= ~is_usual | sample["waits"].to_numpy()
    return resembles, _is_mostly(sample, resembles) & ~is_confirmed & ~is_usual


def _mark_signatures(sample: pl.DataFrame, rows: Mask, check: SignatureCheck) -> pl.DataFrame:
    if not rows.any():
        return sample
    has_signature = sample["has_signature"].to_numpy(writable=True)
    has_signature[rows] |= check(sample.filter(rows))
    return sample.with_columns(has_signature=has_signature)


def _prune(sample: pl.DataFrame) -> pl.DataFrame:
    """Drop the old rows, and thin each kind of row to its limit."""
    is_benign, waits = sample["is_benign"].to_numpy(), sample["waits"].to_numpy()
    is_old = _is_old(sample, is_benign)
    pools = (
        (is_old, 0),
        (~is_old & is_benign & ~waits, MAX_FLOWS),
        (~is_old & is_benign & waits, _MAX_WAITING),
        (~is_old & ~is_benign, _MAX_UNLABELLED),
    )
    return thin_sample(sample, pools)


def _hold_back_near_misses(
    sample: pl.DataFrame, current: SiteBaseline
) -> tuple[pl.DataFrame, Mask]:
    """Make unusual flows around an alert wait too, so that the start of an attack is not learned.

    Also return a mask of possible false alarms: flows whose device's alerts were slight or few.
    """
    novelty, threshold = sample["novelty"].to_numpy(writable=True), current.report.threshold
    waits = sample["waits"].to_numpy(writable=True)
    if (early := np.isnan(novelty) & ~sample["is_learned"].to_numpy()).any():
        # These came before the first baseline, and are not part of it.
        novelty[early] = current.baseline.scores(sample[_POINTS].filter(early))
        waits |= early & (novelty >= threshold)
    ratio = np.nan_to_num(novelty / threshold)
    peak = _combine_nearby_hours(sample, ratio * waits, np.maximum)
    alerts = _combine_nearby_hours(
        sample, sample["weight"].to_numpy() * (waits & (ratio >= 1)), np.add
    )
    waits |= sample["is_fresh"].to_numpy() & (peak >= 1) & (ratio >= _NEAR_MISS)
    sample = sample.with_columns(pl.Series("novelty", novelty, nan_to_null=True), waits=waits)
    return sample, (peak < _SLIGHT) | (alerts <= _FEW_ALERTS)


def _is_in_burst(sample: pl.DataFrame) -> Mask:
    """Flag bursts of first contacts or unanswered flows, which a first baseline must not learn."""
    counts = np.nan_to_num(sample["counts"].to_numpy()[:, 1:]).max(axis=1)
    peak = _combine_nearby_hours(sample, counts, np.maximum)
    found: Mask = (counts >= 2) & (peak >= _BURST_FLOWS)
    return found


def drop_marked_attacks(
    learned: Sequence[LearnedBehaviour], rules: RuleSet, benign_names: tuple[str, ...]
) -> tuple[LearnedBehaviour, ...]:
    """Remove the learned behaviours that a rule has since marked as attacks."""
    rows = [(one.source, one.destination, one.port, one.first_seen) for one in learned]
    columns = {"src_ip": pl.String, "dest_ip": pl.String, "dest_port": pl.Int32, "time": pl.Float64}
    flows = with_default_columns(pl.DataFrame(rows, columns, orient="row"))
    return tuple(compress(learned, ~_label_masks(flows, rules, benign_names)[0])) if rows else ()


def count_waiting_flows(sample: pl.DataFrame) -> int:
    """Count the flows that are labelled benign, have alerted recently and may yet be learned."""
    is_recent = pl.col("time") >= pl.col("time").max() - _LATEST_RETURN
    return round(sample.filter("is_benign", "waits", "alerted", is_recent)["weight"].sum())


def _label_masks(
    sample: pl.DataFrame, rules: RuleSet, benign_names: tuple[str, ...]
) -> tuple[Mask, Mask, Mask]:
    """Masks of the attacks, the benign flows, and the benign flows that are confirmed.

    A flow is confirmed if somebody labelled it in hindsight: in its file, or by a rule whose period
    is over.
    """
    benign_keys = set(map(label_key, (*benign_names, *catalogue()[ANY_TABLE].benign)))
    is_attack = sample["has_signature"].to_numpy(writable=True)
    is_confirmed = sample["label"].fill_null(False).to_numpy(writable=True)
    is_benign = is_confirmed.copy()
    starts = sample["start"].fill_null(sample["time"]).to_numpy()
    for rule, fits in zip(rules.rules, rules.matches(sample, starts), strict=True):
        if label_key(rule.label) in benign_keys:
            is_benign |= fits
            is_confirmed |= fits & (rules.period(rule)[1] <= time.time())
        else:
            is_attack |= fits
    is_attack |= (~sample["label"]).fill_null(False).to_numpy()
    return is_attack, is_benign & ~is_attack, is_confirmed & ~is_attack


def _is_mostly(sample: pl.DataFrame, flags: Mask, among: Mask | bool = True) -> Mask:
    """Flag each flow for which most flows of the same pattern and behaviour have the flag."""
    patterns = combine_keys(sample["behaviour"].to_numpy(), *sample["keys"].to_numpy().T)
    pattern = np.unique(patterns, return_inverse=True)[1]
    weights = sample["weight"].to_numpy() * among
    return (2 * np.bincount(pattern, weights * flags) > np.bincount(pattern, weights))[pattern]


def _is_old(sample: pl.DataFrame, is_benign: Mask) -> Mask:
    """The rows from logs that are old enough to forget.

    Age is measured from each device's latest benign flow, so a rule whose period is over still
    holds.
    """
    times, device = sample["time"].to_numpy(), sample["keys"].to_numpy()[:, DEVICE]
    past = np.where(times <= time.time(), times, -np.inf)  # a wrong time must not age the rest

    def latest_of(keys: NDArray[np.integer]) -> NDArray[np.float64]:
        kinds, kind = np.unique(keys, return_inverse=True)
        np.maximum.at(latest := np.full(len(kinds), -np.inf), kind, past)
        return latest[kind]

    is_stale = times < latest_of(combine_keys(device, is_benign.view(np.uint8))) - _KEPT_DAYS * DAY
    is_gone = np.fmax(latest_of(device), times) < past.max() - 2 * _KEPT_DAYS * DAY
    is_old: Mask = (is_stale | is_gone) & (sample["origin"] == "log").to_numpy()
    return is_old


def _combine_nearby_hours(
    sample: pl.DataFrame, values: NDArray[np.floating], combine: np.ufunc
) -> NDArray[np.float64]:
    """For each flow, combine its device's values in the same hour and the two adjacent hours."""
    device = sample["keys"].to_numpy()[:, DEVICE]
    hour = (np.nan_to_num(sample["time"].to_numpy()) // HOUR).astype(np.int64)
    hours, slots = np.unique(
        [combine_keys(device, hour + step) for step in (0, -1, 1)], return_inverse=True
    )
    slots, of_hour = slots.reshape(3, -1), np.zeros(len(hours))
    combine.at(of_hour, slots[0], values.astype(np.float64))
    found: NDArray[np.float64] = combine.reduce(of_hour[slots])
    return found


def _embed(flows: pl.DataFrame, current: SiteBaseline) -> Embedding:
    """Embed flows so that all devices differ, including those that the baseline does not know."""
    return Embedding(current.baseline.embed(flows).numbers, flows["keys"].to_numpy())


def _match_radius(current: SiteBaseline) -> float:
    """The distance within which flows count as the same. Another device or port is beyond it."""
    return min(current.report.threshold, 0.95 * MISMATCH)


def _is_recurring(waiting: pl.DataFrame, current: SiteBaseline) -> Mask:
    """Flag flows like those that have alerted three times, each 4 to 50 hours after the last."""
    found = np.zeros(len(waiting), np.bool_)
    if not len(waiting):
        return found
    order = np.argsort(times := waiting["time"].to_numpy())
    embedded, times = _embed(waiting, current).take(order), times[order]
    alerted = waiting["alerted"].to_numpy()[order]
    # Look for the middle one of three alerts. One alert of each hour and kind of flow is enough.
    coarse = np.column_stack([times // HOUR, embedded.numbers]).astype(np.int64)
    kinds = combine_keys(*coarse.T, *embedded.keys.T)
    middles = np.flatnonzero(alerted)[np.sort(np.unique(kinds[alerted], return_index=True)[1])]
    for some in np.array_split(middles, len(middles) // _ROWS_AT_ONCE + 1) if len(middles) else ():
        ends = times[some[0]] - _LATEST_RETURN, times[some[-1]] + _LATEST_RETURN + 1
        around = slice(*np.searchsorted(times, ends))
        later = (times[around] - times[some, None]).astype(np.float32)
        squares = squared_distances(embedded.take(some), embedded.take(around))
        alike = squares < _match_radius(current) ** 2
        alike &= np.abs(later) <= _LATEST_RETURN
        returns = np.where(alike & alerted[around], later, 0)
        is_middle = (returns.min(axis=1) <= -_SOONEST_RETURN) & (
            returns.max(axis=1) >= _SOONEST_RETURN
        )
        found[order[around]] |= alike[is_middle].any(axis=0)
    return found


def _is_near(flows: pl.DataFrame, others: pl.DataFrame, current: SiteBaseline) -> Mask:
    ours, theirs = (_embed(rows, current) for rows in (flows, others))
    width = min(ours.numbers.shape[1], theirs.numbers.shape[1])
    distances = nearest_distances(Embedding(ours.numbers[:, :width], ours.keys), theirs)
    return distances < _match_radius(current)


def _list_behaviours(accepted: pl.DataFrame) -> list[LearnedBehaviour]:
    groups = accepted.group_by("src_ip", "behaviour", maintain_order=True).agg(
        source=pl.first("src_ip"),
        destination=pl.first("dest_ip"),
        destinations=pl.n_unique("dest_ip"),
        protocol=pl.first("proto"),
        port=pl.first("dest_port"),
        ports=pl.n_unique("dest_port"),
        flows=pl.sum("weight").round().cast(pl.Int64),
        first_seen=pl.min("time").fill_nan(0),
        last_seen=pl.max("time").fill_nan(0),
        why=pl.when(pl.col("is_confirmed").all())
        .then(pl.lit("it is labelled benign"))
        .otherwise(pl.lit("it went on")),
    )
    # One or two false alarms that are confirmed as benign are not worth listing.
    groups = groups.filter((pl.col("flows") > 2) | (pl.col("why") == "it went on"))
    rows = groups.sort("last_seen", descending=True).drop("src_ip", "behaviour").to_dicts()
    return list(map(LearnedBehaviour.model_validate, rows))
