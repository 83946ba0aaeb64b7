import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from cloud_server.checkpoint import Checkpoint
from cloud_server.cloud import CHECKPOINT_FILE
from cloud_server.stages import Traffic
from shared_models.families.neural.refit import REFIT, REFITTED, GradientLimits
from shared_models.families.registry import Families
from shared_models.federation.apps import client_app
from shared_models.federation.compression import codecs
from shared_models.federation.compression.payload import PAYLOAD, pack, unpack
from shared_models.federation.flower import ConfigRecord, Message, RecordDict, new_context
from shared_models.federation.grid import NodeGrid
from shared_models.federation.messages import SPEC, Reply, Request
from shared_models.federation.parent import Parent
from shared_models.federation.phases.train import TRAIN
from simulations.evaluation import evaluate_model
from tests.support import at_once, make_flows, make_spec, train_federation

SIZE = 2000
UPDATE = np.random.default_rng(0).normal(size=SIZE).astype(np.float32)


@given(st.integers(1, 700), st.sampled_from([0, 1e-30, 1e-3, 1, 1e25]), st.integers(0, 99))
def test_each_code_is_as_exact_as_it_says_at_any_scale(size, scale, seed):
    values = np.float32(scale * np.random.default_rng(seed).normal(size=size))
    for codec, error in {"none": 0, "fp16": 1e-3, "int8": 1 / 250}.items():
        decoded = codecs.decode(codecs.encode(values, codec), size)
        assert np.abs(decoded - values).max() <= error * np.abs(values).max()
    sparse = codecs.decode(codecs.encode(values, "top-k", 0.25), size)
    assert np.count_nonzero(sparse) <= np.ceil(size / 4)
    largest = np.argsort(-np.abs(values))[: size // 4]
    assert (np.abs(sparse - values)[largest] <= np.abs(values).max() / 13).all()


@given(st.integers(0, 60), st.integers(0, 99))
def test_coded_products_stay_right_in_their_smallest_directions(rows, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, 20)) * np.logspace(0, -3, 20)
    products = features.T @ features
    decoded = codecs.decode_gram(codecs.encode_gram(products, "int8"), (20, 20))
    floor = 1e-5 * products.trace() + 1e-30
    np.testing.assert_allclose(*map(np.linalg.eigvalsh, (decoded, products)), rtol=0.1, atol=floor)


class RefitHop:
    """A parent and one child, which sends the refitted weights back as its gradient."""

    def __init__(self, **settings):
        self.spec, self.parent = make_spec(make_flows(100), **settings), Parent("parent")
        self.carried_spec = []
        self.restart_child()

    def restart_child(self, **options):
        def answer(phase, request):
            assert request.spec == self.spec
            arrays = {name: array.zeros() for name, array in REFIT.reply(request).items()}
            return Reply(10, arrays | {"gradient": request.arrays[REFITTED]})

        self.app = client_app(answer, [REFIT], reveal_errors=True, **options)

    def trip(self):
        def deliver(message):
            self.carried_spec.append(SPEC in unpack(message.content)[0])
            return at_once(self.app(message, new_context()))

        arrays = {REFITTED: UPDATE, "limits": np.array(GradientLimits())}
        request = Request(self.spec, arrays, 1, trip=1)
        return self.parent.run_round(NodeGrid({"child": deliver}), REFIT, request)


@pytest.mark.parametrize(("codec", "size", "error"), [("int8", 1, 0.04), ("none", 4, 0)])
def test_the_refit_has_its_own_codec_in_both_directions(codec, size, error):
    hop = RefitHop(compression="none", refit={"compression": codec})
    hop.trip()
    result = hop.trip()
    assert np.abs(result.reply.arrays["gradient"] - UPDATE).max() <= error
    assert max(result.bytes_down, result.bytes_up) < size * SIZE + 1000


def test_the_spec_goes_only_to_a_child_that_lacks_it():
    hop = RefitHop()
    hop.trip()
    hop.trip()
    assert hop.carried_spec == [True, False]
    hop.restart_child()
    assert hop.trip().reply.rows == hop.trip().reply.rows == 10
    assert hop.carried_spec[2:] == [False, True, False]
    hop.spec = make_spec(make_flows(100), seed=1)
    assert hop.trip().reply.rows == 10
    assert hop.carried_spec[5:] == [True]


def test_a_child_that_lasts_for_one_message_is_never_asked_twice():
    hop = RefitHop()
    for _ in range(3):
        hop.restart_child(is_long_lived=False)
        assert hop.trip().reply.rows == 10
    assert hop.carried_spec == [True] * 3


class Hop:
    """A parent and two children that each add `UPDATE`. Either end may be started afresh."""

    def __init__(self, folder, **settings):
        self.folder, self.seen, self.away = folder, {}, set()
        self.spec = make_spec(make_flows(100), aggregator="mean", rounds=99, **settings)
        self.apps = {}
        self.restart("parent", "a", "b")

    def restart(self, *names):
        for name in names:
            if name == "parent":
                self.parent = Parent(name, self.folder / name)
            else:
                self.apps[name] = client_app(self.answering(name), [TRAIN], self.folder / name)

    def answering(self, name):
        def answer(phase, request):
            self.seen[name] = request.arrays["parameters"]
            return Reply(10, {"parameters": self.seen[name] + UPDATE})

        return answer

    def round(self, weights, number, **more):
        nodes = {
            name: lambda message, app=app: at_once(app(message, new_context()))
            for name, app in self.apps.items()
            if name not in self.away
        }
        grid, request = (
            NodeGrid(nodes),
            Request(self.spec, {"parameters": weights}, number, **more),
        )
        return self.parent.run_round(grid, TRAIN, request)

    def run(self, rounds, before=lambda number: None):
        weights, self.bytes_down = np.zeros(SIZE, np.float32) + UPDATE[::-1], []
        for number in range(1, rounds + 1):
            before(number)
            result = self.round(weights, number)
            assert not result.reply.stats.left_out
            weights = result.reply.arrays["parameters"]
            self.bytes_down.append(result.bytes_down)
        return weights - UPDATE[::-1]


def test_what_top_k_holds_back_is_sent_later_in_both_directions(tmp_path):
    hop = Hop(tmp_path, compress={"to_cloud": "top-k", "from_cloud": "top-k"})
    weights = hop.run(40)
    assert np.abs(weights - 40 * UPDATE).max() < 6
    assert np.abs(hop.seen["a"] - UPDATE[::-1] - 39 * UPDATE).max() < 12
    assert len(list((tmp_path / "a" / "up").iterdir())) == 3


@pytest.mark.parametrize("restarted", [("a",), ("parent",), ("parent", "a", "b")])
def test_restarts_and_rounds_asked_twice_change_no_weight(tmp_path, restarted):
    expected = Hop(tmp_path / "calm", compression="top-k").run(6)
    hop = Hop(tmp_path / "rough", compression="top-k")

    def crash(number):
        if number in (3, 5):
            hop.round(UPDATE, number)
            hop.round(UPDATE, number, gateway_round=2)
            hop.round(UPDATE, number + 1)
        if number in (3, 4):
            hop.restart(*restarted)

    np.testing.assert_equal(hop.run(6, crash), expected)


def test_a_child_that_missed_rounds_catches_up_by_steps_or_gets_the_weights_whole(tmp_path):
    hop = Hop(tmp_path, compression="int8")

    def absences(number):
        if number in (5, 12):
            np.testing.assert_equal(hop.seen["a"], hop.seen["b"])
        hop.away = {"b"} if number in (3, 6, 7, 8, 9, 10) else set()

    hop.run(12, absences)
    usual, after_one, after_five = (hop.bytes_down[number - 1] for number in (2, 4, 11))
    assert usual < after_one < after_five < hop.bytes_down[0]


def test_after_the_rounds_weights_go_down_exactly_and_only_once(tmp_path):
    hop = Hop(tmp_path, compression="top-k")
    weights = hop.run(3) + UPDATE
    first, second = (hop.round(weights, 3, trip=trip) for trip in (1, 2))
    np.testing.assert_equal(hop.seen["a"], weights)
    assert second.bytes_down < first.bytes_down - 2 * 3 * SIZE


def test_a_damaged_memory_stops_no_round(tmp_path):
    hop = Hop(tmp_path, compression="top-k")

    def damage(number):
        for path in tmp_path.glob("*/*/*"):
            path.write_bytes(b"torn")

    assert np.corrcoef(hop.run(3, damage), UPDATE)[0, 1] > 0.7


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (
            RecordDict({PAYLOAD: ConfigRecord({"zstd": zstandard.compress(bytes(65 << 20))})}),
            "64 MiB",
        ),
        (RecordDict({PAYLOAD: ConfigRecord({"zstd": b"not zstd"})}), "cannot be read"),
        (RecordDict({PAYLOAD: ConfigRecord({"zstd": 5})}), "not bytes"),
        *(
            (pack({"rows": 1, "stats": "{}"}, {"parameters": parts}), reason)
            for parts, reason in [
                (codecs.encode(UPDATE[:5], "int8"), "reshape"),
                (codecs.encode(UPDATE, "int8") | {"scales": np.ones(1)}, "scales"),
                (codecs.encode(UPDATE, "int8") | {"scales": np.full(8, 3e38)}, "infinity"),
            ]
        ),
    ],
)
def test_a_bad_payload_is_left_out_and_named(tmp_path, content, reason):
    hop = Hop(tmp_path, compression="int8")
    hop.apps["b"] = lambda message, context: Message(content, reply_to=message)
    assert reason in hop.round(UPDATE, 1).reply.stats.left_out["b"]


EDGES = {name: make_flows(700, seed=seed) for seed, name in enumerate("abcd")}
TREE = {"north": ["a", "b"], "south": ["c", "d"]}


def test_each_hop_and_direction_is_compressed_on_its_own_and_a_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "shared_models.families.neural.family.export_onnx", lambda network, spec: None
    )
    settings = {"model": "ann", "rounds": 4, "gateway_rounds": 2, "refit": {"scope": "output"}}

    def run(name, **more):
        model, history = train_federation(tmp_path / name, EDGES, TREE, **settings, **more)
        assert evaluate_model(model, make_flows(999), Families()).scores.accuracy > 0.93
        stages = Checkpoint.load(tmp_path / name / CHECKPOINT_FILE).progress.stages(history)
        assert not any(stage.left_out for stage in stages)
        return model, Traffic.total(history[1:]), Traffic.total(stages)

    _, plain, plain_total = run("plain")
    _, mixed, _ = run("mixed", compress={"to_gateways": "fp16", "from_cloud": "int8"})
    assert mixed.bytes_to_gateways < 0.6 * plain.bytes_to_gateways
    assert mixed.bytes_to_cloud > 0.8 * plain.bytes_to_cloud
    assert mixed.bytes_from_cloud < 0.3 * plain.bytes_from_cloud
    whole, _, sparse = run("sparse", compression="top-k")
    assert sparse.bytes_to_cloud < plain_total.bytes_to_cloud / 5

    def stop(record):
        if record.round == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("cut", compression="top-k", on_round=stop)
    np.testing.assert_equal(run("cut", compression="top-k")[0].tensors, whole.tensors)
    assert not (tmp_path / "cut" / "compression").exists()
