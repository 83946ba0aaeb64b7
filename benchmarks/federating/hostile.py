"""One hostile edge against the default defence."""

from benchmarks.federating.runs import NSL, outcome_of, points, reported_in
from benchmarks.federating.skew import macro_f1
from simulations.scenario import build_scenario

ATTACKS = ("label-flip", "sign-flip", "scale", "noise", "forge")
LARGE, SMALL = {"edges": 20, "gateways": 4}, {"edges": 4, "gateways": 2}
CASES = [
    (LARGE, None, "spread"),
    *((LARGE, attack, "spread") for attack in ATTACKS),
    *((LARGE, attack, "largest") for attack in ATTACKS[:2]),
    (SMALL, None, "spread"),
    (SMALL, "forge", "spread"),
]


def hostile_rows(runs):
    jobs = []
    for size, attack, placement in CASES:
        settings = {"data": runs.data / NSL, "split": "random", "alpha": 0.5} | size
        if attack:
            settings |= {"hostile_edges": 1, "attack": attack, "hostile_placement": placement}
        name = f"hostile-{size['edges']}-{attack}-{placement}"
        jobs.append([runs.job(name, seed, settings) for seed in runs.seeds])
    runs.finish([job for seeds in jobs for job in seeds])

    for (size, attack, placement), seeds in zip(CASES, jobs, strict=True):
        outcomes = list(map(outcome_of, seeds))
        accuracies = [one.scores["accuracy"] for one in outcomes]
        if attack is None:
            unattacked = accuracies
        changes = (a - b for a, b in zip(accuracies, unattacked, strict=True))
        scenarios = [build_scenario(job.config) for job in seeds]
        reported = [
            reported_in(job) & set(s.edges) for job, s in zip(seeds, scenarios, strict=True)
        ]
        found = sum(
            len(r & set(s.attack_plan.edges)) for r, s in zip(reported, scenarios, strict=True)
        )
        yield [
            "{edges} under {gateways}".format(**size),
            f"`{attack}`{', largest edge' * (placement == 'largest')}" if attack else "None",
            points(accuracies),
            points(map(macro_f1, outcomes)),
            points(changes, "+") if attack else "",
            f"{found} of {len(seeds)}" if attack else "",
            str(sum(map(len, reported)) - found),
        ]
