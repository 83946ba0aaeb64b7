"""Reads the outcomes of finished runs, which may be simulated or deployed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cloud_server.checkpoint import Checkpoint, Progress
from cloud_server.cloud import CHECKPOINT_FILE, HISTORY_FILE
from cloud_server.history import History
from shared_models.config.settings import CHANGEABLE_ON_RESUME
from shared_models.flows.classes import binary_name
from shared_models.flows.survey import add_counts
from shared_models.model.folder import CARD_FILE, MODEL_FOLDER, STATE_FOLDER
from shared_models.util.errors import InputError
from shared_models.util.versioned_json import parse_stored
from simulations.comparison import outcome
from simulations.comparison.outcome import Outcome
from simulations.results import METRICS_FILE, PREDICTIONS_FILE, Metrics
from simulations.run_folder import MACHINE_SETTINGS, stored_config
from simulations.saved_model import evaluate_run
from simulations.scores import TestScores


def outcomes_of(
    folders: Sequence[Path], test: Sequence[Path], reading: Mapping[str, Any]
) -> list[Outcome]:
    """Score every model on the ``test`` flows, or without them use each run's own test scores."""
    runs = [_run_folder(folder) for folder in folders]
    configs = [stored_config(run) for run in runs]
    outcomes = [
        _read_outcome(run, config, test, reading) for run, config in zip(runs, configs, strict=True)
    ]
    _name_distinct_setups(runs, outcomes, configs)
    return outcomes


def _name_distinct_setups(
    runs: Sequence[Path], outcomes: Sequence[Outcome], configs: Sequence[Mapping[str, Any]]
) -> None:
    """Rename outcomes so that runs share a table row only if they differ in just the seed."""
    rows: dict[tuple[str, str], list[tuple[dict[str, Any], set[int]]]] = {}
    first_folders: dict[tuple[str, str, int], str] = {}
    for run, one, config in zip(runs, outcomes, configs, strict=True):
        ignored = MACHINE_SETTINGS | CHANGEABLE_ON_RESUME | {"seed"}
        setup = {key: value for key, value in config.items() if key not in ignored}
        setups = rows.setdefault((one.name, one.arm), [])
        matching = (
            n for n, (s, seeds) in enumerate(setups) if s == setup and one.seed not in seeds
        )
        if (number := next(matching, len(setups))) == len(setups):
            setups.append((setup, set()))
        setups[number][1].add(one.seed)
        if number:
            folder = first_folders.setdefault((one.name, one.arm, number), run.name)
            one.name += f" #{number + 1} ({folder})"


def _run_folder(folder: Path) -> Path:
    """Return the folder itself, or for a cloud's node folder its last finished run."""
    card = f"{MODEL_FOLDER}/{CARD_FILE}"
    finished = [path.parents[1] for path in folder.glob(f"{STATE_FOLDER}/runs/*/{card}")]
    run = max(finished, key=lambda path: path.name.zfill(20), default=folder)
    if not (run / card).is_file() or not (run / CHECKPOINT_FILE).is_file():
        raise InputError(f"{folder} holds no finished run")
    return run


def _read_outcome(
    run: Path, config: Mapping[str, Any], test: Sequence[Path], reading: Mapping[str, Any]
) -> Outcome:
    progress = Checkpoint.load(run / CHECKPOINT_FILE).progress
    history, settings = History(run / HISTORY_FILE).read(), progress.spec.settings
    if test:
        evaluation = evaluate_run(run, test, reading)
        scores, table = evaluation.scores, evaluation.flows.table
        digests, rows = [file.digest for file in table.files], np.asarray(table.source_row)
        hits = evaluation.is_correct
        data = f"{table.findings.dataset}. Tested on {scores.rows:,} flows: the given test data."
    else:
        scores, digests, data = _stored_test(run)
        predictions = pl.read_csv(run / PREDICTIONS_FILE, infer_schema=False)
        rows = predictions["row"].cast(pl.Int64).to_numpy()
        hits = predictions["label"].eq_missing(predictions["predicted"]).to_numpy()
    per_edge = {
        edge: outcome.edge_scores(scores, _by_class(holding, progress))
        for edge, holding in progress.holdings.items()
    }
    return Outcome(
        name=settings.model,
        arm=_arm(config),
        seed=settings.seed,
        data=data,
        scores=outcome.mean_scores([scores], per_edge),
        costs=outcome.costs_of(history, progress),
        per_class=scores.per_class,
        per_edge=per_edge,
        curve=outcome.curve_of(history, settings.gateway_rounds),
        refit_curve=outcome.refit_curve_of(progress),
        test_set=outcome.identify_test_set(digests, rows),
        hits=np.packbits(hits).tobytes(),
    )


def _stored_test(run: Path) -> tuple[TestScores, list[str], str]:
    path = run / METRICS_FILE
    if not path.is_file() or not (run / PREDICTIONS_FILE).is_file():
        raise InputError(f"{run} has no test scores of its own; give --test to score it on")
    metrics = parse_stored(Metrics, path.read_bytes(), path)
    data = f"{metrics.audit.dataset}. Tested on {metrics.test.rows:,} flows: {metrics.test_rows}."
    return metrics.test, metrics.test_digests, data


def _by_class(holding: Mapping[str, int], progress: Progress) -> Mapping[str, int]:
    if progress.spec.classes.task != "binary":
        return holding
    return add_counts(
        {binary_name(name in progress.benign): rows} for name, rows in holding.items()
    )


def _arm(config: Mapping[str, Any]) -> str:
    if "edges" not in config:
        return "deployed"
    if config["edges"] == 1:
        return "centralised"
    return "three-tier" if config["gateways"] else "flat"
