import onnx
import pytest
import torch

from shared_models.config.settings import BUILT_IN_MODELS
from shared_models.model.onnx_session import OnnxSession
from shared_models.model.weights import ExportError
from shared_models.networks.building import build_network
from shared_models.networks.export import export_onnx
from tests.support import make_flows, make_spec

FLOWS = make_flows(200, ordered=True)
WINDOW = {"flows": 10, "stride": 5}


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": model} for model in BUILT_IN_MODELS),
        {"preset": "paper"},
        {"preset": "paper", "model": "ogg"},
        {"encoding": {"bins": 8}, "stwga": {"cnn": False, "projection": None}},
        {"model": "ogg", "ogg": {"metric": "cosine", "neighbours": 3}},
        {"model": "ogg", "ogg": {"metric": "mahalanobis", "neighbours": 20}},
    ],
    ids=str,
)
def test_every_network_passes_the_export_s_checks(settings):
    spec = make_spec(FLOWS, window=WINDOW, **settings)
    assert b"logits" in export_onnx(build_network(spec), spec)


class Treacherous(torch.nn.Linear):
    """A trace keeps just one side of a branch."""

    takes_windows = True

    def forward(self, windows):
        return super().forward(windows) * self.sign(windows)


@pytest.mark.parametrize(
    ("sign", "case"),
    [
        (lambda windows: -1 if len(windows) == 1024 else 1, "a batch of 1024"),
        (lambda windows: -1 if windows.shape[1] == 9 else 1, "only 9 flows"),
        (lambda w: -1 if len(w.flatten(0, 1).unique(dim=0)) == 3 else 1, "duplicate flows"),
    ],
)
def test_a_mismatch_fails_the_export(sign, case, monkeypatch):
    monkeypatch.setattr(Treacherous, "sign", staticmethod(sign), raising=False)
    spec = make_spec(FLOWS, model="own:Treacherous", window=WINDOW)
    with pytest.raises(ExportError, match=case):
        export_onnx(build_network(spec, Treacherous), spec)


def test_a_model_cannot_take_a_file_of_the_box_as_its_weights(tmp_path, monkeypatch):
    spec = make_spec(FLOWS, model="ann")
    model = onnx.load_from_string(export_onnx(build_network(spec), spec))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="node.key")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=r"node\.key"):
        OnnxSession((tmp_path / "model.onnx").read_bytes())
