"""Builds a simulated federation: the rows that each edge holds, and each gateway's edges."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge_client.ingest.reading import read_flows
from shared_models.federation.aggregation.rules import refuse_unfit_rules
from shared_models.flows.selection import Selection
from shared_models.flows.splits import clock_of
from shared_models.flows.table import UNLABELLED, FlowTable, Rows
from shared_models.networks.devices import choose_device
from shared_models.networks.training import precision_on
from shared_models.util.errors import InputError
from shared_models.util.seeds import derive_rng
from simulations import partitions
from simulations.config import SimulationConfig
from simulations.holdout import Holdout, hold_out_test
from simulations.hostile import AttackPlan

_DEFAULT_EDGES = 12
_DEFAULT_GATEWAYS = 3
_MIN_ROWS_PER_AUTO_EDGE = 100
SITE_PARTITIONS = ("device", "column", "file")
_ORDER_KEEPING_PARTITIONS = ("time", *SITE_PARTITIONS)


@dataclass(frozen=True)
class Scenario:
    config: SimulationConfig
    """The config, with each `auto` that depends on the data resolved."""
    holdout: Holdout
    edges: dict[str, Rows]
    gateways: dict[str, list[str]]
    attack_plan: AttackPlan

    @property
    def table(self) -> FlowTable:
        return self.holdout.training.table

    @property
    def data_hashes(self) -> dict[str, str]:
        return {file.path: file.digest for file in self.table.files + self.holdout.test.table.files}

    def describe(self) -> str:
        config, holdout = self.config, self.holdout
        skew = f" {config.alpha:g}" if config.partition in ("dirichlet", "quantity") else ""
        return (
            f"Data: {self.table.findings.dataset}, {len(holdout.training):,} flows on"
            f" {config.edges} edges ({config.partition}{skew})."
            f" Tested on {len(holdout.test):,} flows: {holdout.description}."
        )


def build_scenario(config: SimulationConfig, *, progress: bool = False) -> Scenario:
    """Read the data, hold out the test rows, and partition the rest among the edges."""
    options = config.read_options
    data = read_flows(
        config.data, options, group_by=config.partition_column, seed=config.seed, progress=progress
    )
    test = None
    if config.test:
        whole = options.model_copy(update={"max_rows": None})
        test = read_flows(config.test, whole, schema=data.schema, progress=progress)
    for table, flag in ((data, "--data"), (test, "--test")):
        if table is not None and (np.asarray(table.label) == UNLABELLED).all():
            raise InputError(f"the flows of {flag} have no labels; name their column with --label")

    holdout = hold_out_test(data, test, config)
    config = _resolve_auto(config, holdout)
    edges = int(config.edges)
    owners = _partition(holdout.training, config)
    names = _node_names("edge", edges)
    positions = partitions.rows_by_edge(owners, edges)
    sites = assign_gateways(names, config.gateways)
    refuse_unfit_rules(
        config, {name: len(site) for name, site in sites.items()}, len(sites) or edges
    )
    rows = {name: holdout.training.rows[own] for name, own in zip(names, positions, strict=True)}
    return Scenario(config, holdout, rows, sites, AttackPlan.of(config, rows, sites))


def assign_gateways(edges: list[str], gateways: int | Literal["auto"]) -> dict[str, list[str]]:
    """Divide the edges evenly among the gateways, and return each gateway's edges."""
    names = _node_names("gateway", _gateway_count(gateways, len(edges)))
    members = np.array_split(np.array(edges), len(names)) if names else []
    return {name: under.tolist() for name, under in zip(names, members, strict=True)}


def _gateway_count(given: int | Literal["auto"], edges: int) -> int:
    return min(_DEFAULT_GATEWAYS, edges) if given == "auto" else given


def _resolve_auto(config: SimulationConfig, holdout: Holdout) -> SimulationConfig:
    """Replace each `auto` that depends on the data, and refuse settings that do not suit it."""
    flows = holdout.training
    in_order = flows.table.order == "capture"
    if config.window.spans_flows and not in_order:
        raise InputError(
            f"windows need flows in capture order, and these are {flows.table.order}:"
            " a model would learn from the order of the file"
        )
    if config.encoding.host_seconds and holdout.kind != "time":
        raise InputError(
            "per-host counts need --split time: after a random split they count test flows' "
            "neighbours in training"
        )
    in_order = in_order and holdout.kind == "time"
    partition = config.partition
    if partition == "auto":
        partition = "time" if in_order else "dirichlet"
    in_order = in_order and partition in _ORDER_KEEPING_PARTITIONS
    if config.window.spans_flows and not in_order:
        raise InputError(
            "windows need --split time, and a --partition that keeps runs of flows together"
            f" ({', '.join(_ORDER_KEEPING_PARTITIONS)})"
        )
    edges = _edge_count(flows, config, partition)
    gateways = _gateway_count(config.gateways, edges)
    if gateways > edges:
        raise InputError(f"{gateways} gateways need as many edges, and there are {edges}")
    precision = config.train.precision
    if precision == "auto":
        precision = precision_on(choose_device(config.main_process_device, worker=0), config)
    return config.model_copy(
        update={
            "train": config.train.model_copy(update={"precision": precision}),
            "split": holdout.kind,
            "partition": partition,
            "edges": edges,
            "gateways": gateways,
            "window": config.window.resolve_mode(ordered=in_order),
        }
    )


def _edge_count(flows: Selection, config: SimulationConfig, partition: str) -> int:
    limit, unit = len(flows), "training rows"
    if partition in SITE_PARTITIONS:
        limit = len(np.unique(groups_of(flows, partition)))
        unit = {"device": "devices", "column": "values", "file": "files"}[partition]
    if config.edges != "auto":
        if config.edges > limit:
            raise InputError(f"{config.edges} edges need as many {unit}, and there are {limit}")
        return config.edges
    if partition == "file":
        return limit
    return max(min(_DEFAULT_EDGES, limit, len(flows) // _MIN_ROWS_PER_AUTO_EDGE), 1)


def _partition(flows: Selection, config: SimulationConfig) -> partitions.Owners:
    edges, rng = int(config.edges), derive_rng(config.seed, "partition")
    match config.partition:
        case "iid":
            return partitions.iid(len(flows), edges, rng)
        case "dirichlet":
            owners = partitions.dirichlet(flows.class_numbers, edges, config.alpha, rng)
        case "quantity":
            owners = partitions.quantity(len(flows), edges, config.alpha, rng)
        case "classes":
            return partitions.few_classes(flows.class_numbers, edges, config.classes_per_edge, rng)
        case "time":
            return partitions.by_time(clock_of(flows), edges)
        case _:
            groups = groups_of(flows, config.partition)
            distinct, group_numbers = np.unique(groups, return_inverse=True)
            if config.partition == "file" and len(distinct) == edges:
                return group_numbers
            return partitions.by_group(groups, edges)
    # Each edge needs enough rows to take part in the survey, however its validation split rounds.
    min_rows = math.ceil(2 * config.survey_min_rows / (1 - config.validation_share))
    return partitions.ensure_min_rows(owners, edges, min_rows, rng)


def groups_of(flows: Selection, partition: str) -> partitions.Labels:
    """Return a number for each flow's device, column value or file, as the partition requires."""
    table = flows.table
    groups = {"device": table.device, "column": table.group}.get(partition, table.file)
    if groups is None:
        raise InputError("--partition device needs addresses, and these flows have none")
    return np.asarray(groups[flows.rows], np.int64)


def _node_names(kind: str, count: int) -> list[str]:
    return [f"{kind}-{number:0{len(str(count))}}" for number in range(1, count + 1)]
