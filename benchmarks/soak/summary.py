"""Summarises the results of a soak test, as stored in `soak.json`, in Markdown."""

from itertools import groupby

import numpy as np

from shared_models.deployment.node_config import DEFAULT_ALERTS_PER_DAY


def summarise(result):
    weeks = result["weeks"]
    held = [
        f"{at}: {'; '.join(week['reasons'])}"
        for at, week in enumerate(weeks)
        if not week["published"]
    ]
    lines = [
        f"{len(weeks)} weeks, {result['flows']:,} flows and {weeks[-1]['run']} runs,"
        f" in {result['seconds'] / 60:.0f} minutes. {len(held)} weeks published nothing.",
        *held,
        *(f"At the end, {name}: {problem}" for name, problem in result["problems"].items()),
    ]
    for table in (_false_alarms, _attacks, _sizes):
        header, *rows = table(result)
        lines += ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))]
    return "\n".join(lines)


def _false_alarms(result):
    yield (
        "Site",
        "False alarms a day",
        "In its worst week",
        "Most weeks in a row over twice the budget",
    )
    for site, counts in result["false_alarms"].items():
        daily = np.array(counts) / 7
        runs = [
            len(list(run))
            for is_over, run in groupby(daily > 2 * DEFAULT_ALERTS_PER_DAY)
            if is_over
        ]
        yield site, f"{daily.mean():.1f}", f"{daily.max():.1f}", str(max(runs, default=0))


def _attacks(result):
    yield (
        "Attack",
        "Detected before labelling",
        "Detected after labelling",
        "Correctly classified after labelling",
        "Classifier's recall at other sites",
    )
    for attack in dict.fromkeys(episode["attack"] for episode in result["episodes"]):
        known_from = result["labelled_in"].get(attack, np.inf) + 2
        episodes = [episode for episode in result["episodes"] if episode["attack"] == attack]
        before, after = (
            [e["alerts"] for e in episodes if (e["week"] >= known_from) == is_after]
            for is_after in (False, True)
        )
        recalls = [
            w["recalls"][attack]
            for at, w in enumerate(result["weeks"])
            if w["recalls"] and at >= known_from - 1
        ]
        yield (
            attack,
            *(f"{sum(map(bool, some))} of {len(some)}" if some else "" for some in (before, after)),
            str(sum(attack in alerts for alerts in after)) if after else "",
            f"{min(recalls):.0%} to {max(recalls):.0%}" if recalls else "",
        )


def _sizes(result):
    """Yield the memory and disk use of the largest node of each kind, in each quarter."""
    yield "Megabytes", *(f"Quarter {number}" for number in range(1, 5))
    quarters = np.array_split(np.array(result["weeks"]), 4)
    for what in ("memory", "disk"):
        for kind in ("cloud", "gateway", "edge", "detector")[: 4 if what == "memory" else 3]:
            peaks = (
                max(
                    size
                    for week in quarter
                    for name, size in week[what].items()
                    if _kind(name) == kind
                )
                for quarter in quarters
            )
            yield f"{kind.capitalize()}, {what}", *(f"{peak:.1f}" for peak in peaks)


def _kind(name):
    if name.startswith("site"):
        return "detector" if name.endswith("detector") else "edge"
    return "cloud" if name == "cloud" else "gateway"
