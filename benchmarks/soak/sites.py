"""A synthetic site that writes an unlabelled Zeek log, a week at a time."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl
import yaml

from shared_models.util.durations import DAY
from simulations import synthetic
from simulations.synthetic import ATTACKS, DEVICES, START, Behaviour

WEEK = 7 * DAY
FIRST_EPISODE_PORT = 61_000
"""An episode's flows have this source port plus the episode's number, which ties alerts to it.

No score depends on the source port.
"""
NEW_DEVICES = (
    {Behaviour((502,), "tcp", "modbus", 12, 60, 0.02, unanswered=0): 288},
    DEVICES["camera"],
    {Behaviour((47_808,), "udp", "-", 25, 40, 0.05): 500},
    {Behaviour((873,), "tcp", "-", 40_000_000, 20_000, 600, unanswered=0): 1.5},
    DEVICES["speaker"],
    {Behaviour((5683,), "udp", "coap", 30, 90, 0.04): 200},
)
_FORGED = Behaviour((80,), "tcp", "-", 0, 0, 0, unanswered=1)


@dataclass
class Episode:
    site: str
    week: int
    attack: str
    host: str
    first: float
    last: float


class Site:
    def __init__(self, number, folder, episodes, seed, *, rule_expires=False):
        """All sites append their attacks to the same ``episodes``.

        With ``rule_expires``, the site's benign rule covers only the first two weeks.
        """
        self.name, self._number, self._episodes = f"site-{number + 1}", number, episodes
        self._rng = np.random.default_rng([seed, number])
        self._devices = synthetic.draw_devices(number, self._rng, 5)
        self.log, self.rules = folder / self.name / "conn.log", folder / self.name / "rules.yaml"
        self.log.parent.mkdir(parents=True)
        until = {"until": _format_time(START + 2 * WEEK)} if rule_expires else {}
        self._rules = [{"label": "benign", "hosts": f"192.168.{number + 1}.0/24"} | until]
        self._write_rules()
        self._parts = []
        self.flows = 0

    def add_device(self, behaviours):
        address = f"192.168.{self._number + 1}.{10 + len(self._devices)}"
        self._devices[address] = behaviours

    def add_attack(self, name, week, day=None):
        """Add an attack from one of the devices, at a random hour, and return its episode."""
        day = self._rng.integers(1, 6) if day is None else day
        times = synthetic.episode_times(
            name, START + week * WEEK + (day + self._rng.random()) * DAY, self._rng
        )
        host = str(self._rng.choice(list(self._devices)[:5]))
        return self._add(
            name,
            week,
            host,
            synthetic.connections(ATTACKS[name].behaviour, times, host, name, self._rng),
        )

    def add_forged_flood(self, week, count):
        """Add a flood of single packets with forged source addresses."""
        times = START + week * WEEK + 3 * DAY + 600 * self._rng.random(count)
        flows = synthetic.connections(_FORGED, times, "", "forged", self._rng)
        octets = [pl.Series(self._rng.integers(256, size=count)) for _ in range(2)]
        forged = pl.select(pl.format("198.18.{}.{}", *map(pl.lit, octets))).to_series()
        ends = {"id.orig_h": forged, "id.resp_h": pl.lit(next(iter(self._devices)))}
        self._add("Forged flood", week, "", flows.with_columns(**ends))

    def label(self, episode):
        """Write a rule that labels an episode by host, ports and period, as an operator would."""
        ports = list(ATTACKS[episode.attack].behaviour.ports)
        period = {"from": _format_time(episode.first - 1), "until": _format_time(episode.last + 1)}
        self._rules.append(
            {"label": episode.attack, "sources": episode.host, "ports": ports} | period
        )
        self._write_rules()

    def write_week(self, week):
        """Rotate the log, keeping eight old ones, and write the week's flows to a new one."""
        parts = (
            synthetic.benign_flows(self._devices, START + week * WEEK, 7, self._rng) + self._parts
        )
        self._parts, self.flows = [], self.flows + sum(map(len, parts))
        if self.log.exists():
            self.log.rename(self.log.with_name(f"conn.log.{week}"))
            self.log.with_name(f"conn.log.{week - 8}").unlink(missing_ok=True)
        lines = synthetic.zeek_lines(parts, f"C{self._number}w{week}x")
        self.log.write_text(synthetic.zeek_header() + lines)

    def _add(self, attack, week, host, flows):
        port = pl.lit(FIRST_EPISODE_PORT + len(self._episodes), pl.Int64)
        self._parts.append(flows.with_columns(port.alias("id.orig_p")))
        self._episodes.append(
            Episode(self.name, week, attack, host, flows["ts"].min(), flows["ts"].max())
        )
        return self._episodes[-1]

    def _write_rules(self):
        self.rules.write_text(yaml.safe_dump({"timezone": "UTC", "rules": self._rules}))


def _format_time(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
