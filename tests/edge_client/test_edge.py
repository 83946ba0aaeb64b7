import numpy as np
import zstandard

from shared_models.config.settings import Settings
from shared_models.federation.compression.payload import PAYLOAD, is_compressed
from shared_models.federation.flower import to_bytes
from shared_models.federation.messages import Request
from shared_models.federation.phases.survey import SURVEY
from tests.support import CLASSES, deliver_to, make_edge, make_flows, train_federation


def test_an_edge_with_few_rows_sends_no_statistics():
    survey = make_edge("tiny", make_flows(8)).answer(SURVEY, Request(Settings())).survey
    assert survey.model_dump(exclude_defaults=True) == {}


def test_no_value_or_category_of_a_row_leaves_an_edge(tmp_path):
    flows = make_flows(200, services=1, categories=(("tcp", "udp"), ("hush-hush",)))
    flows.table.numeric[0, 0] = 1234567
    deliver, sent = deliver_to(make_edge("edge", flows).answer), []

    def tapped(message):
        future = deliver(message)
        content = future.result().content
        packed = content[PAYLOAD]["zstd"] if is_compressed(content) else None
        sent.append(zstandard.decompress(packed) if packed else to_bytes(future.result()))
        return future

    train_federation(tmp_path, {"edge": tapped})
    wire = b"".join(sent)
    assert b"size_a" in wire
    for secret in (
        b"hush",
        b"1234567",
        np.float32(1234567).tobytes(),
        np.float64(1234567).tobytes(),
    ):
        assert secret not in wire


def test_validation_rows_are_scored_on_the_edge_and_change_no_weight(tmp_path):
    flows, altered = make_flows(400), make_flows(400)
    validation = make_edge("edge", flows).split(Settings()).validation.rows
    altered.table.numeric[validation] = 1e9
    model, history = train_federation(tmp_path / "a", {"edge": flows}, batch_size=16)
    other, other_history = train_federation(tmp_path / "b", {"edge": altered}, batch_size=16)
    np.testing.assert_equal(other.tensors, model.tensors)
    assert history[-1].validation.rows == len(validation) == 400 - history[-1].rows_trained
    assert history[-1].validation != other_history[-1].validation


def test_rows_of_a_class_that_the_run_lacks_are_reported(tmp_path):
    odd = make_flows(5, label=[3] * 5, classes=(*CLASSES, "worm"))
    edges = {"usual": make_flows(200), "tiny": odd}
    model, history = train_federation(tmp_path, edges, validation_share=0)
    assert model.spec.classes.names == list(CLASSES)
    assert history[-1].unknown_classes == {"worm": 5}
