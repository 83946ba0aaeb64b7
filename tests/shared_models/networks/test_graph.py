import numpy as np
import pytest
import torch
from scipy.spatial import distance

from shared_models.networks.graph import (
    GraphConvolution,
    UnitLength,
    Whitening,
    nearest_neighbours,
    normalised_adjacency,
)


def literal_adjacency(points, k, measure):
    """Eqs. 9-12, for the k-th smallest distance."""
    count = len(points)
    d = [[measure(a, b) for b in points] for a in points]
    kth = [sorted(d[i][j] for j in range(count) if j != i)[k - 1] for i in range(count)]
    return np.array([[j != i and d[i][j] <= kth[i] for j in range(count)] for i in range(count)])


def window_with_copies():
    points = np.random.default_rng(0).normal(3, 1, (14, 5)).astype(np.float32)
    points[[3, 7]] = points[1]
    return points


@pytest.mark.parametrize("k", [1, 3, 5, 10])
@pytest.mark.parametrize(
    ("metric", "measure"),
    [(torch.nn.Identity(), distance.euclidean), (UnitLength(), distance.cosine)],
)
def test_the_graph_links_the_nearest_flows_and_all_ties(k, metric, measure):
    points = window_with_copies()
    nearest = nearest_neighbours(metric(torch.tensor(points)[None]), k)[0].numpy()
    np.testing.assert_array_equal(nearest, literal_adjacency(points.astype(float), k, measure))
    assert nearest[1, [3, 7]].all()


def test_whitening_gives_the_mahalanobis_graph_of_the_training_covariance():
    torch.manual_seed(0)
    training = torch.randn(1, 500, 5) @ (torch.randn(5, 5) + 2 * torch.eye(5))
    whitening = Whitening(5)
    for _ in range(300):
        whitening(training)
    covariance = np.cov(training[0].numpy().T)
    inverse = np.linalg.inv(covariance + 0.01 * covariance.diagonal().mean() * np.eye(5))
    points = window_with_copies()
    nearest = nearest_neighbours(whitening.eval()(torch.tensor(points)[None]), 3)[0].numpy()
    expected = literal_adjacency(points, 3, lambda a, b: distance.mahalanobis(a, b, inverse))
    np.testing.assert_array_equal(nearest, expected)
    assert (expected != literal_adjacency(points, 3, distance.euclidean)).any()


def test_the_graph_convolution_is_equation_13():
    points = window_with_copies()
    a = literal_adjacency(points, 1, distance.euclidean)
    a_tilde = (a | a.T) + np.eye(len(a))
    d_root = np.diag(a_tilde.sum(axis=1) ** -0.5)
    layer = GraphConvolution(5, 4)
    expected = np.maximum(
        d_root @ a_tilde @ d_root @ points @ layer.linear.weight.detach().numpy().T, 0
    )
    nodes = torch.tensor(points)[None]
    actual = layer(normalised_adjacency(nearest_neighbours(nodes, 1)), nodes)
    np.testing.assert_allclose(actual[0].detach(), expected, atol=1e-5)


def test_a_window_of_one_flow_is_linked_to_itself_alone():
    assert normalised_adjacency(nearest_neighbours(torch.ones(1, 1, 3), 5)).tolist() == [[[1.0]]]
