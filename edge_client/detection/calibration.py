"""Sets a model's thresholds from a site's own benign traffic."""

import bisect
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from edge_client.detection.benign_sample import sample_of, stored_sample
from edge_client.detection.files import FlowFile, flow_files
from edge_client.detection.flows import Flows, Scored
from edge_client.detection.judge import Judge
from edge_client.detection.scorer import Preparer, Scorer
from shared_models.errors import InputError
from shared_models.flows.extraction.labels import LabelBook
from shared_models.flows.formats.source import Repairs
from shared_models.flows.live.parsing import BadLines
from shared_models.flows.options import ReadOptions
from shared_models.flows.order import attack_flags
from shared_models.model_site import ModelSite, Thresholds

USUAL_RATE = 0.001
_DAY = 86_400
_FEWEST_ALERTS, _STEADY_ALERTS = 3, 20
"""That the sample must have room for: to set a rate at all, and to set it to within a half."""
_LONGEST_GAP = 3600
_MARGIN = 1e-3
"""Copies of a flow can score a little differently, and must fall on one side."""

_log = logging.getLogger(__name__)


class Calibration(BaseModel):
    flows: int
    attacks_left_out: int
    """Flows that their file labels as attacks."""
    days: float | None
    """That the sample covers."""
    false_positive_rate: float
    """That was aimed at."""
    flagged_before: int
    """With the thresholds of the run."""
    flagged_after: int
    thresholds: Thresholds
    notes: list[str]


@dataclass
class _Scores:
    log_odds: list[NDArray[np.float32]] = field(default_factory=list)
    novelty: list[NDArray[np.float32]] = field(default_factory=list)
    flows: int = 0
    flagged: int = 0
    attacks: int = 0
    seconds: float = 0

    def add_file(self, judge: Judge, batches: Iterator[Flows], *, in_order: bool) -> None:
        scorer, times = Scorer(judge, in_order=in_order), [np.empty(0)]
        for flows in batches:
            times.append(flows.facts["time"].to_numpy())
            self._add(scorer.push(flows))
        self._add(scorer.flush())
        # A long silence is a break between recordings, not time without false alarms.
        gaps = np.diff(np.sort(np.concatenate(times)))
        self.seconds += float(np.nansum(np.minimum(gaps, _LONGEST_GAP)))

    def _add(self, batches: Iterator[Scored]) -> None:
        for scored in batches:
            benign = ~scored.flows.facts["attack"].to_numpy()
            self.flows += int(benign.sum())
            self.attacks += int((~benign).sum())
            self.flagged += int((scored.is_attack | scored.is_novel)[benign].sum())
            self.log_odds.append(scored.verdicts.log_odds[benign])
            self.novelty += [] if scored.novelty is None else [scored.novelty[benign]]

    def thresholds(self, judge: Judge, rate: float) -> tuple[Thresholds, int]:
        """With how many of the flows they flag."""
        benign = judge.blueprint.classes.benign
        scores = {"novelty": np.concatenate(self.novelty)} if self.novelty else {}
        if benign.any() and not benign.all():
            scores["log_odds"] = np.concatenate(self.log_odds)
        if not scores:
            raise InputError("the model knows no benign traffic, so it has no threshold to set")
        cuts, flagged = _share_out(list(scores.values()), math.floor(round(rate * self.flows, 9)))
        found = {"log_odds": None, "novelty": None} | dict(zip(scores, cuts, strict=True))
        return Thresholds.model_validate(found), flagged


def calibrate(
    site: ModelSite,
    judge: Judge,
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    rate: float | None,
    alerts_per_day: float | None,
) -> Calibration:
    """``judge`` has the thresholds of its run. A node also keeps the flows, for later models."""
    scores, book, row = _Scores(), LabelBook(options.benign), 0
    with sample_of(site, judge) if site.node else nullcontext() as sample:
        for file in flow_files(paths, judge, options, BadLines()):

            def prepared(file: FlowFile = file) -> Iterator[Flows]:
                nonlocal row
                preparer = Preparer(judge, file.host_counts)
                for parsed in file.batches:
                    label = book.read(parsed.flows, parsed.parser.layout, Repairs())
                    attack = np.append(attack_flags(book.labels(Repairs())), False)[label]
                    flows = preparer.prepare(parsed, row)
                    flows.facts.insert_column(0, pl.Series("attack", attack))
                    row += len(flows)
                    if sample:
                        sample.add(flows, file.name, in_order=file.in_order)
                    yield flows

            scores.add_file(judge, prepared(), in_order=file.in_order)
        rate, notes = _rate_for(scores, rate, alerts_per_day)
        thresholds, flagged = scores.thresholds(judge, rate)
    site.store(rate, {judge.version: thresholds})
    return Calibration(
        flows=scores.flows,
        attacks_left_out=scores.attacks,
        days=scores.seconds / _DAY or None,
        false_positive_rate=rate,
        flagged_before=scores.flagged,
        flagged_after=flagged,
        thresholds=thresholds,
        notes=notes,
    )


def recalibrate(site: ModelSite, judge: Judge) -> Thresholds | None:
    """A calibrated node sets each new model to the same rate, on the flows that it kept."""
    stored = site.calibration()
    if not site.node or stored is None or judge.version in stored.thresholds:
        return None
    scores = _Scores()
    try:
        for batches, in_order in stored_sample(site, judge):
            scores.add_file(judge, batches, in_order=in_order)
        if not scores.flows:
            return None
        thresholds, _ = scores.thresholds(judge, stored.false_positive_rate)
    except InputError as error:
        _log.warning("cannot calibrate model %s on the kept flows: %s", judge.version, error)
        return None
    with suppress(OSError):  # on a full disk it is worked out again at the next start
        site.store(stored.false_positive_rate, stored.thresholds | {judge.version: thresholds})
    return thresholds


def _rate_for(
    scores: _Scores, rate: float | None, per_day: float | None
) -> tuple[float, list[str]]:
    if not scores.flows:
        raise InputError("there are no benign flows to calibrate on")
    days, notes = scores.seconds / _DAY, []
    if per_day is None:
        rate = USUAL_RATE if rate is None else rate
        wanted, has = f"a rate of {rate:.3g}", f"{scores.flows:,} flows"
    elif not days:
        raise InputError("these flows have no times; give --false-positive-rate instead")
    else:
        rate = min(per_day * days / scores.flows, 1)
        wanted, has = f"{per_day:g} alerts a day", f"{24 * days:.3g} hours"

    def enough_for(alerts: int) -> str:
        return (
            f"{24 * alerts / per_day:.3g} hours"
            if per_day
            else f"{math.ceil(alerts / rate):,} flows"
        )

    if round(rate * scores.flows, 9) < _FEWEST_ALERTS:
        raise InputError(
            f"the sample is too short for {wanted}: it has {has}, and needs at least"
            f" {enough_for(_FEWEST_ALERTS)}, or better {enough_for(_STEADY_ALERTS)}"
        )
    if rate * scores.flows < _STEADY_ALERTS:
        notes.append(
            f"The sample is short for {wanted}, so the true figure may be twice that or more."
            f" It has room for {int(rate * scores.flows)} alerts, and {_STEADY_ALERTS} would"
            f" take {enough_for(_STEADY_ALERTS)}."
        )
    if 0 < days < 0.95:
        notes.append("The sample covers less than a day, and traffic at other hours may differ.")
    return rate, notes


def _share_out(scores: Sequence[NDArray[np.float32]], most: int) -> tuple[list[float], int]:
    """A cut for each score, so that at most so many flows reach any. Each gets an equal share."""
    ranked = [np.sort(score)[::-1] for score in scores]

    def cuts(shares: Sequence[int]) -> list[float]:
        tops = (float(r[min(share, len(r) - 1)]) for r, share in zip(ranked, shares, strict=True))
        return [top + _MARGIN * max(abs(top), 1) for top in tops]

    def flagged(shares: Sequence[int]) -> int:
        reached = [score >= cut for score, cut in zip(scores, cuts(shares), strict=True)]
        return int(np.any(reached, axis=0).sum())

    shares = [0] * len(scores)
    # All together first; then each takes what ties kept the other from using.
    for growing in (range(len(scores)), *([at] for at in range(len(scores)))):

        def grown(share: int, growing: Sequence[int] = growing) -> list[int]:
            return [max(share, old) if at in growing else old for at, old in enumerate(shares)]  # noqa: B023

        shares = grown(
            bisect.bisect_right(range(most + 1), most, key=lambda n: flagged(grown(n))) - 1
        )
    return cuts(shares), flagged(shares)
