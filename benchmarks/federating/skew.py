"""The default federation under strong label skew, beside centralised training."""

from statistics import fmean

from benchmarks.federating.runs import NSL, outcome_of, points

UNSW = "unsw-nb15/UNSW_NB15_testing-set.csv.gz"
DATA_SETS = {
    "UNSW-NB15": (UNSW, {}),
    "USTC-TFC2016": ("ustc-tfc2016", {}),
    "CICIDS2017, corrected": ("cicids2017-improved", {}),
    "ToN-IoT": ("ton-iot", {}),
    "NF-BoT-IoT-v2": ("nf-bot-iot-v2", {}),
    "NSL-KDD": (NSL, {}),
    "UNSW-NB15, binary": (UNSW, {"task": "binary"}),
}
_CENTRALISED = {"gateways": 0, "aggregator": "mean", "refit": {"compression": "none"}}
ARMS = {
    "federated": ("stwga", "three-tier", {}),
    "centralised": ("stwga", "centralised", _CENTRALISED),
    "gbt": ("gbt", "centralised", _CENTRALISED),
}
_FEWEST_TEST_ROWS = 20


def macro_f1(outcome):
    return fmean(c.f1 for c in outcome.per_class.values() if c.support >= _FEWEST_TEST_ROWS)


def skew_rows(runs):
    jobs = {
        (title, name): [
            runs.job(
                f"skew-{number}-{name}",
                seed,
                {"data": runs.data / path, "split": "random", "alpha": 0.1} | own | settings,
                arm=arm,
                learner=learner,
            )
            for seed in runs.seeds
        ]
        for number, (title, (path, own)) in enumerate(DATA_SETS.items())
        for name, (learner, arm, settings) in ARMS.items()
    }
    runs.finish([job for seeds in jobs.values() for job in seeds])
    for title in DATA_SETS:
        arms = [list(map(outcome_of, jobs[title, name])) for name in ARMS]
        accuracies = [points(one.scores["accuracy"] for one in seeds) for seeds in arms]
        yield [title, *accuracies, *(points(map(macro_f1, seeds)) for seeds in arms)]
