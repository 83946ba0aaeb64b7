"""Outcomes of run folders that are already finished: simulated, or a deployed cloud's."""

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
from simulations.evaluation import TestScores, evaluate_run
from simulations.results import METRICS_FILE, PREDICTIONS_FILE, Metrics
from simulations.run_folder import stored_config

_OF_THE_MACHINE = {"out", "workers", "device", "engine", "ray_address", "tensorboard"}


def outcomes_of(
    folders: Sequence[Path], test: Sequence[Path], reading: Mapping[str, Any]
) -> list[Outcome]:
    """With ``test``, every model is scored on those flows. Without, on its run's own."""
    runs = [_run_in(folder) for folder in folders]
    configs = [stored_config(run) for run in runs]
    outcomes = [
        _outcome(run, config, test, reading) for run, config in zip(runs, configs, strict=True)
    ]
    # Runs share a row only if they differ in nothing but the seed. Others go by their folder.
    rows: dict[tuple[str, str], list[tuple[dict[str, Any], set[int]]]] = {}
    firsts: dict[tuple[str, str, int], str] = {}
    for run, one, config in zip(runs, outcomes, configs, strict=True):
        ignored = _OF_THE_MACHINE | CHANGEABLE_ON_RESUME | {"seed"}
        setup = {key: value for key, value in config.items() if key not in ignored}
        kinds = rows.setdefault((one.name, one.arm), [])
        fitting = (n for n, (s, seeds) in enumerate(kinds) if s == setup and one.seed not in seeds)
        if (number := next(fitting, len(kinds))) == len(kinds):
            kinds.append((setup, set()))
        kinds[number][1].add(one.seed)
        if number:
            one.name += (
                f" #{number + 1} ({firsts.setdefault((one.name, one.arm, number), run.name)})"
            )
    return outcomes


def _run_in(folder: Path) -> Path:
    """A cloud's folder stands for its last finished run."""
    card = f"{MODEL_FOLDER}/{CARD_FILE}"
    finished = [path.parents[1] for path in folder.glob(f"{STATE_FOLDER}/runs/*/{card}")]
    run = max(finished, key=lambda path: path.name.zfill(20), default=folder)
    if not (run / card).is_file() or not (run / CHECKPOINT_FILE).is_file():
        raise InputError(f"{folder} holds no finished run")
    return run


def _outcome(
    run: Path, config: Mapping[str, Any], test: Sequence[Path], reading: Mapping[str, Any]
) -> Outcome:
    progress = Checkpoint.load(run / CHECKPOINT_FILE).progress
    history, settings = History(run / HISTORY_FILE).read(), progress.spec.settings
    if test:
        evaluation = evaluate_run(run, test, reading)
        scores, table = evaluation.scores, evaluation.flows.table
        digests, rows = [file.digest for file in table.files], np.asarray(table.source_row)
        hits = evaluation.true == evaluation.verdicts.predicted
        data = f"{table.findings.dataset}. Tested on {scores.rows:,} flows: the given test data."
    else:
        scores, digests, data = _own_test(run)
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
        scores=outcome.figures_of([scores], per_edge),
        costs=outcome.costs_of(history, progress),
        per_class=scores.per_class,
        per_edge=per_edge,
        curve=outcome.curve_of(history, settings.gateway_rounds),
        test_set=outcome.identify_test_set(digests, rows),
        hits=np.packbits(hits).tobytes(),
    )


def _own_test(run: Path) -> tuple[TestScores, list[str], str]:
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
