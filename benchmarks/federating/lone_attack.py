"""An attack that one site has 60 flows of, scored at another site."""

import itertools

from benchmarks.federating.runs import outcome_of, points, reported_in
from shared_models.util.durations import DAY
from shared_models.util.seeds import derive_rng
from simulations import synthetic

ATTACK_FLOWS = 60
_DAYS, _TRAINING_EPISODES, _TEST_EPISODES = 3, 3, 6


def write_log(path, site, seed, attack, episodes, flows):
    """A site of the demo, with so many episodes of the attack and no other."""
    rng = derive_rng(seed, path.name)
    devices = synthetic.draw_devices(site, derive_rng(seed, "devices", site))
    parts, kind = (
        synthetic.benign_flows(devices, synthetic.START, _DAYS, rng),
        synthetic.ATTACKS[attack],
    )
    for start in synthetic.START + DAY * rng.uniform(0, _DAYS - 0.5, episodes):
        times, host = start + rng.gamma(4, kind.gap / 4, flows).cumsum(), rng.choice(list(devices))
        parts.append(synthetic.connections(kind.behaviour, times, str(host), attack, rng))
    lines = synthetic.zeek_lines(parts, "C", labelled=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(synthetic.zeek_header(labelled=True) + lines)
    return path


def write_sites(folder, sites, seed, attack):
    """The first site has the attack. The test log is three other days of the second site."""
    flows = ATTACK_FLOWS // _TRAINING_EPISODES
    for site in range(sites):
        episodes = _TRAINING_EPISODES if site == 0 else 0
        write_log(folder / "sites" / f"{site:02}.log", site, seed, attack, episodes, flows)
    flows = synthetic.ATTACKS[attack].flows
    test = write_log(folder / "test.log", 1, seed, attack, _TEST_EPISODES, flows)
    return {"data": folder / "sites", "test": test, "partition": "file", "split": "time"}


def lone_attack_rows(runs):
    jobs = {}
    for attack, sites, seed in itertools.product(synthetic.ATTACKS, (4, 20), runs.seeds):
        name = f"lone-{attack}-{sites}"
        files = write_sites(runs.out / f"{name}-logs-{seed}", sites, seed, attack)
        for mode in ("flows", "single"):
            job = runs.job(f"{name}-{mode}", seed, files | {"window": {"mode": mode}})
            jobs.setdefault((attack, sites), {}).setdefault(mode, []).append(job)
    runs.finish([job for modes in jobs.values() for seeds in modes.values() for job in seeds])
    for (attack, sites), modes in jobs.items():
        cells = [
            points(outcome_of(job).scores[score] for job in seeds)
            for seeds in modes.values()
            for score in ("attack_recall", "false_positive_rate")
        ]
        reported = sum(len(reported_in(job)) for seeds in modes.values() for job in seeds)
        yield [attack, str(sites), *cells, str(reported)]
