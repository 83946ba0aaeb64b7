import fedids
from tests.sensors import START, benign, in_order, write_zeek
from tests.support import SHORT_REFIT


def test_each_site_is_scored_by_its_own_normal(tmp_path):
    """One site's attack is just like the other's usual flows, so the shared score cannot see it."""
    logs = []
    for name, (usual, odd) in {"small": (1, 30), "large": (30, 1)}.items():
        attack = [
            flow | {"uid": "S" + flow["uid"]} for flow in benign(60, START + 1400, seed=5, size=odd)
        ]
        flows = in_order(benign(1500, seed=usual, size=usual), attack)
        logs.append(write_zeek(tmp_path / f"{name}.log", flows, labelled=True))

    def novelty_of(partition):
        settings = {"features": "portable", "split": "time", "classes": ["Benign"], "gateways": 0}
        settings |= SHORT_REFIT
        run = fedids.simulate(data=logs, out=tmp_path / partition, partition=partition, **settings)
        return run.test.with_novelty

    own, shared = novelty_of("file"), novelty_of("time")
    assert (own.baseline, shared.baseline) == ("site", "shared")
    assert own.attack_recall > 0.95 > 0.2 > shared.attack_recall
    assert own.false_positive_rate < 0.02
