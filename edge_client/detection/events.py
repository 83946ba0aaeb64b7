"""Scored flows as events in the shape of Suricata's EVE JSON."""

import math
import time
import zlib
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import communityid
import numpy as np

from edge_client.detection.flows import Flows, Scored, category_column
from edge_client.detection.judge import Judge
from shared_models.flows.extraction.endpoints import protocol_of
from shared_models.flows.spelling import spelling_key
from shared_models.flows.table import Rows
from shared_models.profile import COUNTS, cells_of
from shared_models.verdicts import score_of

Event = dict[str, Any]

NOVELTY_SIGNATURE = 1_099_999
_FIRST_SIGNATURE, _SIGNATURES = 1_100_000, 900_000
"""Within the range that Suricata's and Snort's rule sets leave to local rules."""
_FEATURES_SHOWN = 3
_COMMON = 0.2
_ICMP, _ICMP6 = 1, 58
_COMMUNITY = communityid.CommunityID()


def signature_id(class_name: str) -> int:
    """The same for a class in every model and on every box."""
    return _FIRST_SIGNATURE + zlib.crc32(spelling_key(class_name).encode()) % _SIGNATURES


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(time.time() if math.isnan(seconds) else seconds, UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "+0000")


class EventWriter:
    def __init__(self, judge: Judge, source: str) -> None:
        self._judge, self._source = judge, source
        blueprint = judge.blueprint
        self._classes = blueprint.classes.names
        self._features = blueprint.encoder.names
        self._benign_shares = None
        if (counts := judge.model.profile.get(COUNTS)) is not None:
            benign = counts[blueprint.classes.benign].sum(axis=0)
            self._benign_shares = benign / benign[0].sum() if benign.any() else None
        cut = judge.thresholds.log_odds
        self._threshold = None if cut is None else float(score_of(cut))

    def events(self, scored: Scored, rows: Rows) -> list[Event]:
        """One for each of these rows: an alert, or for a flow that raises none, a `flow` event."""
        if not len(rows):
            return []
        flows, alerts = scored.flows.take(rows), (scored.is_attack | scored.is_novel)[rows]
        stand_outs = iter(self._stand_outs(flows.take(np.flatnonzero(alerts))))
        novelty = [None] * len(rows) if scored.novelty is None else scored.novelty[rows].tolist()
        events = []
        for facts, predicted, score, its_novelty, is_attack, is_novel in zip(
            flows.facts.iter_rows(named=True),
            scored.verdicts.predicted[rows].tolist(),
            score_of(scored.verdicts.log_odds[rows].astype(np.float64)).tolist(),
            novelty,
            scored.is_attack[rows].tolist(),
            scored.is_novel[rows].tolist(),
            strict=True,
        ):
            kind, name = "alert" if is_attack or is_novel else "flow", self._classes[predicted]
            event = {"timestamp": timestamp(facts["time"]), "event_type": kind} | _endpoints(facts)
            ours = {
                "class": name,
                "score": score,
                "threshold": self._threshold,
                "novel": is_novel,
                "novelty": its_novelty and round(its_novelty, 3),
                "novelty_threshold": self._judge.thresholds.novelty,
                "count": 1,
                "model": self._judge.version,
                "source": self._source,
                "line": facts["line"],
                "row": facts["row"],
            }
            if kind == "alert":
                event["alert"] = dict(_alert(name if is_attack else None))
                ours["stand_out"] = next(stand_outs)
            event["fedids"] = ours
            events.append(event)
        return events

    def _stand_outs(self, flows: Flows) -> list[list[Event]]:
        """The features whose values are rarest among the benign training flows."""
        if self._benign_shares is None or not len(flows):
            return [[] for _ in range(len(flows))]
        cells = cells_of(self._judge.blueprint, flows.encoded)
        shares = self._benign_shares[np.arange(cells.shape[1]), cells]
        # Among values that no benign flow had, the furthest from the usual one comes first.
        distance = np.abs(cells - self._benign_shares.argmax(axis=1))
        rarest = np.argsort(shares - 1e-9 * distance, axis=1, kind="stable")[:, :_FEATURES_SHOWN]
        categories = [category_column(at) for at in range(flows.encoded.codes.shape[1])]
        texts = flows.facts.select(categories).rows() if categories else [()] * len(flows)
        found = []
        for columns, its_shares, numbers, words in zip(
            rarest.tolist(), shares.round(5).tolist(), flows.numeric.tolist(), texts, strict=True
        ):
            values = [*numbers, *words]
            found.append(
                [
                    {
                        "feature": self._features[at],
                        "value": _plain(values[at]),
                        "benign_share": its_shares[at],
                    }
                    for at in columns
                    if at == columns[0] or its_shares[at] <= _COMMON
                ]
            )
        return found


def _plain(value: float | str) -> float | str | None:
    """JSON has no NaN or infinity."""
    if isinstance(value, str):
        return value
    if not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return int(value) if value.is_integer() else float(f"{value:.6g}")


@lru_cache(maxsize=1024)
def _alert(class_name: str | None) -> Event:
    """None is for a flow that is only novel."""
    return {
        "action": "allowed",
        "gid": 1,
        "signature_id": signature_id(class_name) if class_name else NOVELTY_SIGNATURE,
        "rev": 1,
        "signature": f"FEDIDS {class_name or 'Unlike any benign traffic'}",
        "category": class_name or "Novel traffic",
        "severity": 2 if class_name else 3,
    }


def _endpoints(facts: dict[str, Any]) -> Event:
    source, destination = facts["src_ip"], facts["dest_ip"]
    ports = facts["src_port"], facts["dest_port"]
    name, number = protocol_of(facts["proto"]) if facts["proto"] else (None, None)
    if facts["icmp_type"]:
        ports = _whole(facts["icmp_type"]), _whole(facts["icmp_code"])
    found = {
        "flow_id": _whole(facts["flow_id"]),
        "uid": facts["uid"],
        "src_ip": source,
        "src_port": facts["src_port"],
        "dest_ip": destination,
        "dest_port": facts["dest_port"],
        "proto": name,
        "community_id": facts["community_id"] or _community_id(number, source, destination, ports),
    }
    return {key: value for key, value in found.items() if value is not None}


def _whole(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 20 else None


def _community_id(
    protocol: int | None, source: str | None, destination: str | None, ports: tuple[Any, Any]
) -> str | None:
    """For ICMP the ports are type and code, as Zeek logs them."""
    if protocol is None or source is None or destination is None:
        return None
    protocol = _ICMP6 if protocol == _ICMP and ":" in source else protocol
    if protocol not in communityid.PORT_PROTOS:
        ports = None, None
    try:
        return str(_COMMUNITY.calc(communityid.FlowTuple(protocol, source, destination, *ports)))
    except (communityid.error.Error, ValueError):  # not addresses, or no ports
        return None
