"""A comparison, from its options to its folder."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import yaml
from joblib import cpu_count
from pydantic_core import to_jsonable_python

from shared_models.config.files import read_yaml, validate_config
from shared_models.config.presets import overlay
from shared_models.families.plugins import Plugins
from shared_models.networks.devices import choose_device
from shared_models.util.atomic import write_atomically
from shared_models.util.errors import InputError
from shared_models.util.versioned_json import parse_stored
from simulations.comparison.crew import run_jobs
from simulations.comparison.figures import Plot
from simulations.comparison.finished_runs import outcomes_of
from simulations.comparison.outcome import OUTCOME_FILE, SCORES, Outcome
from simulations.comparison.output import Comparison, write_comparison
from simulations.comparison.plan import TREE, CompareOptions, Job, Study, load_study, plan_jobs
from simulations.comparison.summary import with_rounds_to_target
from simulations.comparison.tables import as_csv
from simulations.config import absolute_paths
from simulations.engines.edge_host import pickle_plugins
from simulations.idle_settings import refuse_idle_settings
from simulations.report.charts import STYLE
from simulations.run_folder import check_same_run, locked, stored_config
from simulations.scenario import lay_out
from simulations.tensorboard_log import refuse_without_tensorboard

OPTIONS_FILE = "comparison.yaml"
_METHOD = (
    "Within a seed, all arms have the same split, the same initial weights and the same number of"
    " passes over the data. Local-only scores are the mean over the edges' own models."
)

OnProgress = Callable[[int, int, Job | None], None]
"""Is told how many jobs are done, of how many, and the one that has just ended."""


def compare_arms(
    given: Mapping[str, Any],
    plugins_for: Callable[[str], Plugins],
    on_progress: OnProgress,
    *,
    resume: bool,
) -> Comparison:
    """``given`` has the keys of a comparison and those of a simulation."""
    if not isinstance(given.get("out"), str | Path):
        raise InputError("--out is required")
    folder = Path(given["out"]).expanduser().absolute()
    values = overlay(_stored_options(folder, resume=resume), given)
    if "data" not in values:
        raise InputError("--data is required, or finished runs to compare")
    own = {key: values.pop(key) for key in CompareOptions.model_fields.keys() & values}
    options = validate_config(CompareOptions, own)
    study = load_study(options.study)
    if study.score not in SCORES:
        raise InputError(f"the study's score must be one of {', '.join(SCORES)}")
    jobs = plan_jobs(options, study, values)
    refuse_idle_settings(given, [job.config for job in jobs])
    plugins = {job.learner: plugins_for(job.learner) for job in jobs}
    config = jobs[0].config
    choose_device(config.device)
    refuse_without_tensorboard(wanted=config.tensorboard)
    open_jobs = [job for job in jobs if not _is_done(job)]
    for job in {(job.panel, job.name, job.arm): job for job in open_jobs}.values():
        lay_out(job.config)  # so that a mistake shows at once, and the data is read only once

    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        _store_options(folder, options, values)
        ended: list[Job] = []

        def on_done(job: Job | None) -> None:
            ended.extend([job] if job else [])
            on_progress(len(jobs) - len(open_jobs) + len(ended), len(jobs), job)

        on_done(None)
        if open_jobs:
            workers = cpu_count() if config.workers == "auto" else config.workers
            open_jobs.sort(key=lambda job: job.learner != TREE)  # on much data it takes longest
            run_jobs([(j, pickle_plugins(plugins[j.learner])) for j in open_jobs], workers, on_done)
        outcomes = with_rounds_to_target([_outcome(job) for job in jobs], options.target)
        plots: list[Plot] = []
        if study.figures:
            from simulations.comparison.diagnostics import diagnose

            with matplotlib.rc_context(STYLE):
                plots, timings = diagnose(study.figures, jobs, plugins)
            if timings:
                write_atomically(folder / "latency.csv", as_csv(timings))
        cap = f" At most {config.max_rows:,} rows are used." if config.max_rows else ""
        method = f"{_METHOD} Preset: {config.preset}." + (
            "" if study.sweep and study.sweep.key == "max_rows" else cap
        )
        return write_comparison(folder, outcomes, study, method, plots, _conditions(jobs, study))


def compare_runs(
    runs: Sequence[Path],
    out: Path,
    test: Sequence[Path],
    target: float | None,
    reading: Mapping[str, Any],
) -> Comparison:
    _stored_options(out, resume=False)
    outcomes = with_rounds_to_target(outcomes_of(runs, test, reading), target)
    out.mkdir(parents=True, exist_ok=True)
    method = "These runs were made apart. Only those with the same seed and test rows are paired."
    return write_comparison(out.absolute(), outcomes, Study(), method)


def _conditions(jobs: Sequence[Job], study: Study) -> str:
    """So that the cost of an attack or a thin link is not read as that of federating."""
    hardships = max((job.config.hardships for job in reversed(jobs)), key=len)
    if not hardships:
        return ""
    return f" Only federated runs had {', '.join(hardships)}{' at most' * bool(study.sweep)}."


def _stored_options(folder: Path, *, resume: bool) -> dict[str, Any]:
    if (folder / OPTIONS_FILE).exists():
        if not resume:
            raise InputError(f"{folder} holds a comparison; choose another --out, or --resume it")
        stored = read_yaml(folder / OPTIONS_FILE)
        if stored.get("format_version", 1) != 1:
            raise InputError(f"{folder} is from a newer fedids; upgrade fedids")
        return stored
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; choose another --out")
    return {}


def _store_options(folder: Path, options: CompareOptions, values: Mapping[str, Any]) -> None:
    """What the user gave and no more, since presets differ by model. Paths become absolute."""
    paths = {
        key: absolute_paths(values[key]) for key in ("data", "test", "alerts") if key in values
    }
    paths |= {k: absolute_paths(values[k])[0] for k in ("description", "rules") if values.get(k)}
    plain = to_jsonable_python({**values, **paths, "out": folder, "format_version": 1})
    own = options.model_dump(mode="json", exclude_defaults=True)
    if options.study and Path(options.study).is_file():
        own["study"] = str(Path(options.study).absolute())
    write_atomically(folder / OPTIONS_FILE, yaml.safe_dump(own | plain, allow_unicode=True))


def _is_done(job: Job) -> bool:
    """Refuses to mix what was begun with other settings or data into this comparison."""
    if stored := stored_config(job.config.out):
        scenario = lay_out(job.config)
        check_same_run(scenario.config, stored, list(scenario.data_hashes.values()))
    return (job.config.out / OUTCOME_FILE).exists()


def _outcome(job: Job) -> Outcome:
    path = job.config.out / OUTCOME_FILE
    return parse_stored(Outcome, path.read_bytes(), path)
