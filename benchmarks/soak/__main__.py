"""A year of an unattended fleet, in minutes: python -m benchmarks.soak --out DIR

Four synthetic sites write a week of unlabelled flows between two retrainings. Each week every site
suffers one attack that nobody marks. The only thing that a person does is to mark each kind of
attack once, at the first site.
"""

import argparse
import json
import os
import time
from collections import Counter
from pathlib import Path

import numpy as np

import fedids
from benchmarks.soak.fleet import Fleet
from benchmarks.soak.sites import FIRST_TAG, NEWCOMERS, WEEK, Site
from benchmarks.soak.summary import summary
from simulations.synthetic import ATTACKS, START, write_synthetic_logs

MARKED_IN = dict(zip((3, 9, 15, 21), ("Scan", "BruteForce", "Flood", "Beaconing"), strict=True))
AWAY = {"site-1": range(29, 35), "south": range(40, 43), "site-3 detector": range(24, 26)}
CRASHES = {6: "cloud", 12: "north", 17: "site-2", 19: "site-2 detector", 37: "cloud", 45: "site-1"}
DAMAGE = {
    14: ("site-2", "model/model.onnx"),
    26: ("site-1", "calibration.json"),
    32: ("site-3", "baseline/flows.safetensors"),
    44: ("site-2", "baseline/baseline.safetensors"),
    47: ("cloud", "model/weights.safetensors"),
}
FLOOD_WEEKS, FLOOD_FLOWS = range(7, 52, 9), 150_000
PAUSE, LONGEST_RUN = 5, 600


def plan_week(week, sites, to_mark):
    for episode in to_mark:
        sites[0].mark(episode)
    to_mark.clear()
    if week in MARKED_IN:
        to_mark += [sites[0].attack(MARKED_IN[week], week, day) for day in (0, 3, 5)]
    for at, site in enumerate(sites):
        if week and not (at == 0 and week in MARKED_IN):
            site.attack(list(ATTACKS)[(week + at) % len(ATTACKS)], week)
    if week and week % 3 == 2:
        sites[week // 3 % len(sites)].add_device(NEWCOMERS[week // 3 % len(NEWCOMERS)])
    if week in FLOOD_WEEKS:
        sites[week % len(sites)].flood(week, FLOOD_FLOWS)


def upset(week, fleet):
    for name, weeks in AWAY.items():
        if week == weeks.start:
            fleet.kill(name)
        elif week == weeks.stop:
            fleet.start(name)
    if week in DAMAGE:
        os.truncate(fleet.node(DAMAGE[week][0]) / "state" / DAMAGE[week][1], 50)
    if week in CRASHES:
        time.sleep(PAUSE + 2)  # into the run
        fleet.kill(CRASHES[week])
        fleet.start(CRASHES[week])


def next_verdict(fleet, last):
    latest = time.monotonic() + LONGEST_RUN
    while (number := max(verdicts := fleet.verdicts(), default=0)) <= last:
        if ended := fleet.ended_by_themselves():
            raise SystemExit(f"{ended[0]} has ended; see its log")
        if time.monotonic() > latest:
            raise SystemExit(
                f"run {last + 1} is stuck: {fedids.status(fleet.node('cloud')).problem}"
            )
        time.sleep(0.3)
    return number, verdicts[number]


def recalls(model, logs):
    """Of the classifier alone, on sites that take no part."""
    names = [
        line.rpartition("\t")[2]
        for log in logs
        for line in log.read_text().splitlines()
        if line[0] != "#"
    ]
    events = fedids.detect(model, logs, all=True)
    is_named = np.array([event["fedids"]["class"].lower() != "benign" for event in events])
    return {name: float(is_named[np.array(names) == name].mean()) for name in ATTACKS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    (out := given.out.absolute()).mkdir(parents=True)
    episodes, to_mark, weeks, run, began = [], [], [], 0, time.monotonic()
    sites = [Site(n, out / "logs", episodes, given.seed, dated=n == 3) for n in range(4)]
    strangers = write_synthetic_logs(out / "strangers", sites=2, days=2, seed=given.seed + 100)
    with Fleet(out, sites, PAUSE) as fleet:
        for week in range(given.weeks):
            plan_week(week, sites, to_mark)
            for site in sites:
                site.write_week(week)
            upset(week, fleet) if week else fleet.start()
            run, verdict = next_verdict(fleet, run)
            memory, disk = fleet.megabytes()
            record = {"run": run, "published": verdict["published"], "reasons": verdict["reasons"]}
            record |= {"memory": memory, "disk": disk, "recalls": None}
            if verdict["published"]:
                record["recalls"] = recalls(fleet.node("cloud") / f"state/runs/{run}", strangers)
            weeks.append(record)
            print(
                f"week {week}, {time.monotonic() - began:.0f} s: run {run}",
                *list(record.values())[1:3],
                record["recalls"],
                flush=True,
            )
        time.sleep(PAUSE - 1)
        problems = {
            n.name: n.problem for n in fedids.status(fleet.node("cloud")).walk() if n.problem
        }
        fleet.stop_detectors()
        false_alarms, found = {}, {}
        for site in sites:
            false_alarms[site.name] = [0] * given.weeks
            for alert in fleet.alerts(site.name):
                if (number := alert["src_port"] - FIRST_TAG) >= 0:
                    found.setdefault(number, Counter())[alert["alert"]["category"]] += 1
                else:
                    moment = np.datetime64(alert["timestamp"][:19]).astype(int)
                    false_alarms[site.name][(moment - START) // WEEK] += 1
    result = {
        "seconds": time.monotonic() - began,
        "flows": sum(site.flows for site in sites),
        "weeks": weeks,
        "false_alarms": false_alarms,
        "episodes": [
            vars(episode) | {"alerts": found.get(n, {})} for n, episode in enumerate(episodes)
        ],
        "marked_in": {name: week for week, name in MARKED_IN.items()},
        "problems": problems,
    }
    (out / "soak.json").write_text(json.dumps(result, indent=1))
    print(summary(result))


if __name__ == "__main__":
    main()
