import numpy as np

from shared_models.flows.splits import hold_out
from shared_models.model.novelty import draw_basis, fit_whitening, moments, novelty_scores
from shared_models.model.profile import COUNTS
from shared_models.util.seeds import derive_rng
from tests.support import make_flows, train_federation


def test_novelty_from_summed_statistics_is_that_of_the_pooled_benign_rows(tmp_path):
    edges = {f"edge-{n}": make_flows(700 * n, seed=n) for n in (1, 2, 3)}
    model, _ = train_federation(
        tmp_path, edges, {"a": ["edge-1"], "b": ["edge-2", "edge-3"]}, rounds=1
    )
    spec = model.spec

    def encoded(flows, label):
        return spec.encoder.bind(flows)(np.flatnonzero(flows.label == label))

    def not_held_out(name, flows):
        drawn = hold_out(flows, "random", 0.25, derive_rng(0, name, "novelty"))
        return flows.where(~drawn | (flows.label != 0))

    training = [not_held_out(name, flows) for name, flows in edges.items()]
    basis = draw_basis(spec)
    pooled = basis | {
        "whitening": fit_whitening(sum(moments(basis, encoded(t, 0)) for t in training))
    }
    fresh = make_flows(4000, seed=9)
    benign, flood = (novelty_scores(model.profile, encoded(fresh, label)) for label in (0, 1))
    np.testing.assert_allclose(benign, novelty_scores(pooled, encoded(fresh, 0)), rtol=1e-2)
    assert (benign >= model.novelty_threshold).mean() < 0.02
    assert np.median(flood) > 2 * np.median(benign)
    sizes = np.bincount(np.concatenate([flows.label for flows in training])).tolist()
    assert model.profile[COUNTS][:, 0].sum(axis=1).tolist() == sizes


def test_a_class_of_a_few_rows_is_kept_out_of_an_edge_s_profile(tmp_path):
    edges = {"edge": make_flows(203, label=[0] * 100 + [1] * 100 + [2] * 3)}
    model, _ = train_federation(tmp_path, edges, rounds=1)
    assert model.profile[COUNTS].any(axis=(1, 2)).tolist() == [True, True, False]
