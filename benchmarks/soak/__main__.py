"""Runs a year of an unattended fleet in minutes: python -m benchmarks.soak --out runs/soak

Four synthetic sites write a week of unlabelled flows between two retrainings. Each week, every site
suffers one unlabelled attack. The only intervention is a rule that labels each kind of attack in
one week of the year, at the first site.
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
from benchmarks.soak.sites import FIRST_EPISODE_PORT, NEW_DEVICES, WEEK, Site
from benchmarks.soak.summary import summarise
from simulations.synthetic import ATTACKS, START, write_synthetic_logs

LABELLED_IN = dict(zip((3, 9, 15, 21), ("Scan", "BruteForce", "Flood", "Beaconing"), strict=True))
OFFLINE = {"site-1": range(29, 35), "south": range(40, 43), "site-3 detector": range(24, 26)}
CRASHES = {6: "cloud", 12: "north", 17: "site-2", 19: "site-2 detector", 37: "cloud", 45: "site-1"}
DAMAGE = {
    14: ("site-2", "model/model.onnx"),
    26: ("site-1", "calibration.json"),
    32: ("site-3", "baseline/flows.safetensors"),
    44: ("site-2", "baseline/baseline.safetensors"),
    47: ("cloud", "model/weights.safetensors"),
}
FLOOD_WEEKS, FLOOD_FLOWS = range(7, 52, 9), 150_000
PAUSE_SECONDS, MAX_RUN_SECONDS = 5, 600


def plan_week(week, sites, to_label):
    """Label the previous week's chosen episodes, and add this week's attacks and new devices."""
    for episode in to_label:
        sites[0].label(episode)
    to_label.clear()
    if week in LABELLED_IN:
        to_label += [sites[0].add_attack(LABELLED_IN[week], week, day) for day in (0, 3, 5)]
    for at, site in enumerate(sites):
        if week and not (at == 0 and week in LABELLED_IN):
            site.add_attack(list(ATTACKS)[(week + at) % len(ATTACKS)], week)
    if week and week % 3 == 2:
        sites[week // 3 % len(sites)].add_device(NEW_DEVICES[week // 3 % len(NEW_DEVICES)])
    if week in FLOOD_WEEKS:
        sites[week % len(sites)].add_forged_flood(week, FLOOD_FLOWS)


def inject_faults(week, fleet):
    for name, weeks in OFFLINE.items():
        if week == weeks.start:
            fleet.kill(name)
        elif week == weeks.stop:
            fleet.start(name)
    if week in DAMAGE:
        os.truncate(fleet.node(DAMAGE[week][0]) / "state" / DAMAGE[week][1], 50)
    if week in CRASHES:
        time.sleep(PAUSE_SECONDS + 2)  # Wait until the run is under way.
        fleet.kill(CRASHES[week])
        fleet.start(CRASHES[week])


def wait_for_verdict(fleet, last):
    deadline = time.monotonic() + MAX_RUN_SECONDS
    while (number := max(verdicts := fleet.verdicts(), default=0)) <= last:
        if ended := fleet.exited():
            raise SystemExit(f"{ended[0]} has exited; see its log")
        if time.monotonic() > deadline:
            raise SystemExit(
                f"run {last + 1} is stuck: {fedids.status(fleet.node('cloud')).problem}"
            )
        time.sleep(0.3)
    return number, verdicts[number]


def recalls(model, logs):
    """Return the classifier's recall of each attack in labelled logs, without a baseline."""
    names = [
        line.rpartition("\t")[2]
        for log in logs
        for line in log.read_text().splitlines()
        if line[0] != "#"
    ]
    events = fedids.detect(model, logs, all=True)
    is_flagged = np.array([event["fedids"]["class"].lower() != "benign" for event in events])
    return {name: float(is_flagged[np.array(names) == name].mean()) for name in ATTACKS}


def count_alerts(fleet, sites, weeks):
    """Return each site's false alarms by week, and each attack episode's alerts by class."""
    false_alarms, found = {site.name: [0] * weeks for site in sites}, {}
    for site in sites:
        for alert in fleet.alerts(site.name):
            if (number := alert["src_port"] - FIRST_EPISODE_PORT) >= 0:
                found.setdefault(number, Counter())[alert["alert"]["category"]] += 1
            else:
                moment = np.datetime64(alert["timestamp"][:19]).astype(int)
                false_alarms[site.name][(moment - START) // WEEK] += 1
    return false_alarms, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    (out := args.out.absolute()).mkdir(parents=True)
    episodes, to_label, weeks, run, start = [], [], [], 0, time.monotonic()
    sites = [Site(n, out / "logs", episodes, args.seed, rule_expires=n == 3) for n in range(4)]
    other_sites = write_synthetic_logs(out / "other-sites", sites=2, days=2, seed=args.seed + 100)
    with Fleet(out, sites, PAUSE_SECONDS) as fleet:
        for week in range(args.weeks):
            plan_week(week, sites, to_label)
            for site in sites:
                site.write_week(week)
            if week:
                inject_faults(week, fleet)
            else:
                fleet.start()
            run, verdict = wait_for_verdict(fleet, run)
            memory, disk = fleet.megabytes()
            record = {"run": run, "published": verdict["published"], "reasons": verdict["reasons"]}
            record |= {"memory": memory, "disk": disk, "recalls": None}
            if verdict["published"]:
                record["recalls"] = recalls(fleet.node("cloud") / f"state/runs/{run}", other_sites)
            weeks.append(record)
            print(
                f"week {week}, {time.monotonic() - start:.0f} s: run {run}",
                *list(record.values())[1:3],
                record["recalls"],
                flush=True,
            )
        time.sleep(PAUSE_SECONDS - 1)
        problems = {
            n.name: n.problem for n in fedids.status(fleet.node("cloud")).walk() if n.problem
        }
        fleet.stop_detectors()
        false_alarms, found = count_alerts(fleet, sites, args.weeks)
    result = {
        "seconds": time.monotonic() - start,
        "flows": sum(site.flows for site in sites),
        "weeks": weeks,
        "false_alarms": false_alarms,
        "episodes": [
            vars(episode) | {"alerts": found.get(n, {})} for n, episode in enumerate(episodes)
        ],
        "labelled_in": {name: week for week, name in LABELLED_IN.items()},
        "problems": problems,
    }
    (out / "soak.json").write_text(json.dumps(result, indent=1))
    print(summarise(result))


if __name__ == "__main__":
    main()
