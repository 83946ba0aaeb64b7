from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from shared_models.util.errors import InputError
from simulations.config import merge_config
from simulations.scenario import build_scenario
from simulations.synthetic import write_synthetic_logs
from tests.support import READ_CSV, as_frame, make_flows


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    write_synthetic_logs(folder, sites=3, days=2)
    return folder


def scenario_of(data, **settings):
    return build_scenario(merge_config({}, {"data": data, "out": "unused", **settings}))


def choices(scenario):
    return scenario.config.split, scenario.config.partition, scenario.config.window.mode


def test_capture_order_gets_a_cut_by_time_stretches_of_time_and_windows(logs):
    scenario = scenario_of(logs)
    assert choices(scenario) == ("time", "time", "flows")
    time = scenario.table.time
    shares = [*scenario.edges.values(), scenario.holdout.test.rows]
    assert all(time[a].max() <= time[b].min() for a, b in pairwise(shares))
    assert [len(edges) for edges in scenario.gateways.values()] == [4, 4, 4]


@pytest.mark.parametrize("setting", [{"split": "random"}, {"partition": "iid"}])
def test_a_split_or_partition_that_breaks_runs_gets_no_windows(logs, setting):
    assert scenario_of(logs, **setting).config.window.mode == "single"
    with pytest.raises(InputError, match="windows need --split time"):
        scenario_of(logs, window={"mode": "flows"}, **setting)


@pytest.mark.parametrize("in_blocks", [False, True])
def test_rows_without_time_order_get_single_flows_and_refuse_windows(tmp_path, in_blocks):
    frame = as_frame(make_flows(1500))
    (frame.sort_values("kind") if in_blocks else frame).to_csv(tmp_path / "f.csv", index=False)
    assert choices(scenario_of(tmp_path, **READ_CSV)) == ("grouped", "dirichlet", "single")
    with pytest.raises(InputError, match="capture order"):
        scenario_of(tmp_path, window={"mode": "flows"}, **READ_CSV)


def test_auto_keeps_copies_of_a_row_on_one_side_and_random_does_not(tmp_path):
    frame = pd.concat([as_frame(make_flows(500))] * 3, ignore_index=True)
    frame.to_csv(tmp_path / "f.csv", index=False)

    def on_both_sides(split):
        holdout = scenario_of(tmp_path, split=split, **READ_CSV).holdout
        return set(holdout.test.rows % 500) & set(holdout.training.rows % 500)

    assert not on_both_sides("auto")
    assert on_both_sides("random")


@pytest.mark.parametrize("worms", [[-1], [100, *range(-60, 0, 2)]])
def test_auto_does_not_cut_by_time_if_that_takes_a_class_out_of_training(logs, tmp_path, worms):
    lines = min(logs.iterdir()).read_text().splitlines()
    for row in worms:
        lines[row] = "\t".join([*lines[row].split("\t")[:-2], "Malicious", "Worm"])
    (tmp_path / "conn.log").write_text("\n".join(lines) + "\n")
    holdout = scenario_of(tmp_path).holdout
    assert holdout.kind == "grouped"
    assert "leave a class out of training" in holdout.description


def test_auto_moves_the_cut_a_little_to_keep_a_class_in_training(logs, tmp_path):
    lines = min(logs.iterdir()).read_text().splitlines()
    late = int(0.85 * len(lines))
    lines[late] = "\t".join([*lines[late].split("\t")[:-2], "Malicious", "Worm"])
    (tmp_path / "conn.log").write_text("\n".join(lines) + "\n")
    holdout = scenario_of(tmp_path).holdout
    assert holdout.kind == "time"
    assert len(holdout.test) / len(lines) == pytest.approx(0.15, abs=0.01)
    assert len(set(holdout.training.label)) == len(holdout.training.table.labels)


@pytest.mark.parametrize(
    ("settings", "unit", "edges"),
    [
        ({"partition": "file"}, "file", 3),
        ({"partition": "device", "edges": 5}, "device", 5),
        ({"partition": "column", "partition_column": "proto"}, "group", 2),
    ],
)
def test_a_file_device_or_value_stays_on_one_edge(logs, settings, unit, edges):
    scenario = scenario_of(logs, **settings)
    held = [set(getattr(scenario.table, unit)[rows]) for rows in scenario.edges.values()]
    assert len(held) == edges
    assert all(held)
    assert sum(map(len, held)) == len(set().union(*held))
    assert (
        sorted(np.concatenate([*scenario.edges.values()]))
        == scenario.holdout.training.rows.tolist()
    )


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"partition": "file", "edges": 4}, "4 edges need as many files, and there are 3"),
        ({"edges": 90_000}, "as many training rows"),
        ({"split": "random", "encoding": {"host_seconds": 60}}, "--split time"),
    ],
)
def test_an_impossible_layout_is_explained(logs, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        scenario_of(logs, **settings)
