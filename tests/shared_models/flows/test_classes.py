import pytest

from shared_models.flows.classes import ClassList
from shared_models.flows.survey import Survey
from shared_models.flows.table import UNLABELLED
from shared_models.util.errors import InputError
from tests.support import make_flows

NORTH = make_flows(4, label=[0, 0, 1, UNLABELLED], classes=("Benign", "Port Scan"))
SOUTH = make_flows(3, label=[0, 1, 2], classes=("port_scan", "Flood", "BENIGN"))
SURVEY = Survey.total([Survey.of(NORTH, "north"), Survey.of(SOUTH, "south")])


def test_edges_with_other_classes_and_spellings_share_one_list():
    classes = ClassList.from_survey(SURVEY, "multiclass", None)
    assert classes.names == ["BENIGN", "Flood", "Port Scan"]
    assert [member.training_rows for member in classes.members] == [3, 1, 2]
    assert classes.targets(NORTH).tolist() == [0, 0, 2, UNLABELLED]
    assert classes.targets(SOUTH).tolist() == [2, 1, 0]


def test_the_binary_task_merges_the_attacks():
    classes = ClassList.from_survey(SURVEY, "binary", None)
    assert classes.names == ["benign", "attack"]
    assert classes.targets(SOUTH).tolist() == [1, 1, 0]


@pytest.mark.parametrize("task", ["multiclass", "binary"])
def test_a_class_that_is_not_permitted_is_not_trained_on(task):
    classes = ClassList.from_survey(SURVEY, task, ["benign", "flood"])
    assert classes.targets(SOUTH).tolist() == [UNLABELLED, 1, 0]


def test_one_class_is_refused():
    with pytest.raises(InputError, match="two classes"):
        ClassList.from_survey(SURVEY, "multiclass", ["benign"])
