"""What the alerts are worth on real data: python -m benchmarks.alerting DATA --out DIR"""

import argparse
import gzip
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np

import fedids
from simulations.evaluation import evaluate_run

IOT_23 = "iot-23/CTU-IoT-Malware-Capture-34-1/conn.log.labeled.gz"
OTHER_SITES = (
    *("zeek/conn.log.gz", "zeek/json/conn.log.gz", "suricata/eve.json.gz"),
    *("captures/Facetime.pcap", "captures/http.pcapng", "captures/sample.pcap"),
)
LABELLED = {
    "IoT-23": IOT_23,
    "raw UNSW-NB15": "unsw-nb15/UNSW-NB15_1.head20000.csv.gz",
}
HALVES = {
    "A random half": lambda rows: np.random.default_rng(0).integers(2, size=len(rows)),
    "The later half": lambda rows: 2 * rows // len(rows),
    "Every other 100 flows": lambda rows: rows // 100 % 2,
}
RATE, RATE_OF_SHORT_SAMPLES = 0.01, 0.02


def trained(folder, **settings):
    if not (folder / "metrics.json").exists():
        fedids.simulate(out=folder, **settings)
    fedids.reset_calibration(folder)
    return folder


def alerts_in(run, path):
    counts = [alert["fedids"]["count"] for alert in fedids.detect(run, path)]
    return f"{sum(counts):,} in {len(counts):,}"


def other_sites(run, data):
    print("| File | Flows | Flagged, in alerts | After calibration on itself |")
    for name in OTHER_SITES:
        flows = sum(1 for _ in fedids.detect(run, data / name, all=True))
        before, after = alerts_in(run, data / name), "too short"
        with suppress(fedids.InputError):
            fedids.calibrate(run, data / name, false_positive_rate=RATE_OF_SHORT_SAMPLES)
            after = alerts_in(run, data / name)
        fedids.reset_calibration(run)
        print(f"| `{name}` | {flows:,} | {before} | {after} |")


def halves(path, folder, side_of):
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    header = [line for line in lines[:10] if line.startswith(b"#")]
    rows = [line for line in lines if not line.startswith(b"#")]
    sides = side_of(np.arange(len(rows)))
    for side in (0, 1):
        half = folder / f"half-{side}.log"
        half.write_bytes(b"".join([*header, *compress(rows, sides == side)]))
        yield half


def held_rates(run, data, folder):
    print("| Source | Other rows | Benign rows | False positives | After | Recall after |")
    for title, name in LABELLED.items():
        for which, side_of in HALVES.items():
            sample, others = halves(data / name, folder, side_of)
            before = fedids.evaluate(run, others).with_novelty
            flows = fedids.calibrate(run, sample, false_positive_rate=RATE).flows
            after = fedids.evaluate(run, others).with_novelty
            fedids.reset_calibration(run)
            shares = (before.false_positive_rate, after.false_positive_rate, after.attack_recall)
            print(f"| {title} | {which} | {flows:,} | {' | '.join(f'{s:.2%}' for s in shares)} |")


def unseen_attacks(run, test):
    """The classifier alone gets the threshold that gives it the same false positives."""
    result = evaluate_run(run, [test], {})
    scores, flows, log_odds = result.scores, result.flows, result.verdicts.log_odds
    labels, either = flows.table.labels, scores.with_novelty
    is_benign = np.array([label.benign for label in labels])[flows.label]
    is_unseen = np.array([label.name in scores.unseen_attacks.labels for label in labels])[
        flows.label
    ]
    cut = np.quantile(log_odds[is_benign], 1 - either.false_positive_rate, method="lower")
    alone = (log_odds[is_unseen] >= cut).mean()
    print(
        f"{run.name}: at {either.false_positive_rate:.2%} false positives, recall on"
        f" {len(scores.unseen_attacks.labels)} unseen types is {either.unseen_recall:.1%} with"
        f" novelty and {alone:.1%} without"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    run = trained(given.out / "stwga", data=given.data / IOT_23, features="portable")
    other_sites(run, given.data)
    held_rates(run, given.data, given.out)
    train, test = (given.data / "nsl-kdd" / f"KDD{part}+.txt.gz" for part in ("Train", "Test"))
    unseen_attacks(trained(given.out / "nsl-kdd", data=train, test=test), test)


if __name__ == "__main__":
    main()
