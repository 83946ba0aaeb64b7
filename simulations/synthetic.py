"""Writes synthetic IoT traffic as Zeek logs. No real capture goes into it.

The attacks overlap with normal behaviour, so that no model scores 100%. A scan looks like a hub
probing for devices, a beacon like a check-in, and brute force like an owner logging in.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shared_models.util.durations import DAY, HOUR
from shared_models.util.seeds import derive_rng

START = 1_767_571_200  # a Monday, at midnight UTC
_ZEEK_TYPES = {
    "ts": "time",
    "uid": "string",
    "id.orig_h": "addr",
    "id.orig_p": "port",
    "id.resp_h": "addr",
    "id.resp_p": "port",
    "proto": "enum",
    "service": "string",
    "duration": "interval",
    "orig_bytes": "count",
    "resp_bytes": "count",
    "conn_state": "string",
    "missed_bytes": "count",
    "history": "string",
    "orig_pkts": "count",
    "orig_ip_bytes": "count",
    "resp_pkts": "count",
    "resp_ip_bytes": "count",
    "label": "string",
    "detailed-label": "string",
}


@dataclass(frozen=True)
class Behaviour:
    """One kind of connection. Sizes and duration are medians of log-normal draws."""

    ports: tuple[int, ...]
    proto: str
    service: str
    sent: float
    received: float
    seconds: float
    unanswered: float = 0.03


_DNS = Behaviour((53,), "udp", "dns", 45, 110, 0.03)
_NTP = Behaviour((123,), "udp", "ntp", 48, 48, 0.04)
_MQTT = Behaviour((1883, 8883), "tcp", "mqtt", 180, 40, 0.4)
_CHECK_IN = Behaviour((443,), "tcp", "ssl", 900, 3200, 0.8)
_VIDEO = Behaviour((443, 554), "tcp", "ssl", 900_000, 9000, 45)
_MUSIC = Behaviour((443,), "tcp", "ssl", 6000, 2_000_000, 120)
_WEB = Behaviour((80,), "tcp", "http", 350, 5000, 0.3, unanswered=0.1)
_DISCOVERY = Behaviour((22, 80, 554, 1883, 8080), "tcp", "-", 20, 20, 0.01, unanswered=0.75)
_LOGIN = Behaviour((22,), "tcp", "ssh", 2600, 3600, 7)

DeviceProfile = dict[Behaviour, float]
"""The number of connections a day with each behaviour."""
DEVICES: dict[str, DeviceProfile] = {
    "camera": {_VIDEO: 60, _CHECK_IN: 90, _DNS: 50, _NTP: 24, _LOGIN: 5},
    "thermostat": {_MQTT: 150, _DNS: 20, _NTP: 24},
    "plug": {_MQTT: 90, _CHECK_IN: 30, _NTP: 12},
    "speaker": {_MUSIC: 40, _CHECK_IN: 100, _DNS: 110, _WEB: 30},
    "hub": {_DISCOVERY: 70, _WEB: 70, _MQTT: 80, _DNS: 50, _LOGIN: 15},
}


@dataclass(frozen=True)
class Attack:
    behaviour: Behaviour
    flows: int
    gap: float
    """The mean number of seconds between the flows of an episode."""


ATTACKS = {
    "Scan": Attack(
        Behaviour((22, 23, 80, 554, 2323, 8080), "tcp", "-", 20, 20, 0.01, 0.85), 45, 25
    ),
    "Flood": Attack(Behaviour((80,), "tcp", "http", 300, 300, 1.5, 0.6), 70, 2),
    "BruteForce": Attack(Behaviour((22,), "tcp", "ssh", 1500, 2400, 3), 30, 40),
    "Beaconing": Attack(Behaviour((443,), "tcp", "ssl", 420, 900, 0.5), 35, 600),
}


def write_synthetic_logs(
    folder: Path, *, sites: int = 6, days: int = 3, seed: int = 0
) -> list[Path]:
    """Write a labelled log for each site. Sites differ in devices, and each lacks one attack."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for site in range(sites):
        rng = derive_rng(seed, "synthetic site", site)
        devices = draw_devices(site, rng)
        parts = benign_flows(devices, START, days, rng)
        for index, name in enumerate(ATTACKS):
            if index == site % len(ATTACKS):
                continue
            for start in (np.arange(2 * days) + rng.random(2 * days)) * DAY / 2:
                times = episode_times(name, start, rng)
                times = START + times[times < days * DAY]
                host = str(rng.choice(list(devices)))
                parts.append(connections(ATTACKS[name].behaviour, times, host, name, rng))
        paths.append(folder / f"synthetic-site-{site + 1}.conn.log")
        paths[-1].write_text(
            zeek_header(labelled=True) + zeek_lines(parts, f"C{site}x", labelled=True)
        )
    return paths


def write_unlabelled_logs(folder: Path, *, sites: int = 3, seed: int = 0) -> None:
    """Write an unlabelled log for each site and each of four days, as sensors would.

    The first two days are benign. On day 3, the last device of site 1 scans for an hour from 14:00.
    On day 4, that of site 2 does.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for site in range(sites):
        rng = derive_rng(seed, "unlabelled site", site)
        devices = draw_devices(site, rng)
        for day in range(4):
            parts = benign_flows(devices, START + day * DAY, 1, rng)
            if day == site + 2:
                times = START + day * DAY + 14 * HOUR + HOUR * rng.random(150)
                parts.append(
                    connections(ATTACKS["Scan"].behaviour, times, max(devices), "Scan", rng)
                )
            text = zeek_header() + zeek_lines(parts, f"C{site}d{day}x")
            (folder / f"site-{site + 1}.day-{day + 1}.log").write_text(text)


def zeek_header(*, labelled: bool = False) -> str:
    fields = _zeek_fields(labelled)
    lines = [
        r"#separator \x09",
        "#set_separator\t,",
        "#empty_field\t(empty)",
        "#unset_field\t-",
        "#path\tconn",
        "\t".join(["#fields", *fields]),
        "\t".join(["#types", *map(_ZEEK_TYPES.__getitem__, fields)]),
    ]
    return "\n".join(lines) + "\n"


def zeek_lines(parts: list[pl.DataFrame], uid_prefix: str, *, labelled: bool = False) -> str:
    """Format flows as the lines of a Zeek log, in time order."""
    flows = pl.concat(parts).sort("ts")
    flows = flows.with_columns(uid=pl.format(f"{uid_prefix}{{}}", pl.int_range(pl.len())))
    return flows.select(_zeek_fields(labelled)).write_csv(
        separator="\t", include_header=False, null_value="-", float_precision=6
    )


def _zeek_fields(labelled: bool) -> list[str]:
    return [name for name in _ZEEK_TYPES if labelled or not name.endswith("label")]


def draw_devices(site: int, rng: np.random.Generator, count: int = 4) -> dict[str, DeviceProfile]:
    """Return a site's devices by address. The first is a hub, and the rest are random."""
    kinds = ["hub", *rng.choice(list(DEVICES), count - 1)]
    return {f"192.168.{site + 1}.{10 + at}": DEVICES[kind] for at, kind in enumerate(kinds)}


def benign_flows(
    devices: dict[str, DeviceProfile], start: float, days: int, rng: np.random.Generator
) -> list[pl.DataFrame]:
    return [
        connections(
            behaviour, start + _times_of_day(rng.poisson(daily * days), days, rng), host, None, rng
        )
        for host, profile in devices.items()
        for behaviour, daily in profile.items()
    ]


def episode_times(attack: str, start: float, rng: np.random.Generator) -> NDArray[np.float64]:
    kind = ATTACKS[attack]
    return start + np.cumsum(rng.gamma(4, kind.gap / 4, rng.poisson(kind.flows)))


def _times_of_day(count: int, days: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw times that are most frequent in the evening, and least frequent before dawn."""
    hour = rng.vonmises(2 * np.pi * 18 / 24, 0.9, count) / (2 * np.pi) % 1
    return (rng.integers(days, size=count) + hour) * DAY


def connections(
    behaviour: Behaviour,
    times: NDArray[np.float64],
    host: str,
    attack: str | None,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Draw one flow from ``host`` at each of the times. It is benign if ``attack`` is None."""
    count, tcp = len(times), behaviour.proto == "tcp"
    answered = rng.random(count) >= behaviour.unanswered
    sent, received, seconds = (
        median * rng.lognormal(0, 0.5, count)
        for median in (behaviour.sent, behaviour.received, behaviour.seconds)
    )
    sent = (sent * (answered | (not tcp))).astype(np.int64)
    received = (received * answered).astype(np.int64)
    handshake, header = (3, 52) if tcp else (0, 28)
    sent_packets = np.where(answered, handshake + 1 + sent // 1400 + received // 2800, 1)
    received_packets = answered * (handshake + 1 + received // 1400 + sent // 2800)
    histories = ("ShADadFf", "S") if tcp else ("Dd", "D")
    return pl.DataFrame(
        {
            "ts": times,
            "id.orig_h": np.full(count, host),
            "id.orig_p": rng.integers(32_768, 61_000, count),
            # An address range that is reserved for documentation.
            "id.resp_h": np.char.add("203.0.113.", rng.integers(1, 255, count).astype(str)),
            "id.resp_p": rng.choice(behaviour.ports, count),
            "proto": np.full(count, behaviour.proto),
            "service": np.where(answered, behaviour.service, "-"),
            "duration": pl.Series(np.where(answered, seconds, np.nan), nan_to_null=True),
            "orig_bytes": sent,
            "resp_bytes": received,
            "conn_state": np.where(answered, "SF", "S0"),
            "missed_bytes": np.zeros(count, np.int64),
            "history": np.where(answered, *histories),
            "orig_pkts": sent_packets,
            "orig_ip_bytes": sent + header * sent_packets,
            "resp_pkts": received_packets,
            "resp_ip_bytes": received + header * received_packets,
            "label": np.full(count, "Malicious" if attack else "Benign"),
            "detailed-label": np.full(count, attack or "-"),
        }
    )
