import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared_models.util.errors import InputError
from simulations import partitions


def rng(seed=0):
    return np.random.default_rng(seed)


def holdings(owners, classes, edges):
    return np.array(
        [np.bincount(classes[owners == e], minlength=classes.max() + 1) for e in range(edges)]
    )


@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=200).map(np.array),
    st.integers(5, 30),
    st.sampled_from([1e-3, 0.5, 100]),
    st.integers(0, 99),
)
def test_every_partition_gives_each_row_to_one_edge(classes, edges, alpha, seed):
    rows, draw = len(classes), rng(seed)
    skewed = partitions.dirichlet(classes, edges, alpha, draw)
    topped = partitions.ensure_min_rows(skewed, edges, 3, draw)
    for owners in (
        skewed,
        topped,
        partitions.iid(rows, edges, draw),
        partitions.quantity(rows, edges, alpha, draw),
        partitions.few_classes(classes, edges, 2, draw),
        partitions.by_time(classes.astype(float), edges),
        partitions.by_group(classes, edges),
    ):
        shares = partitions.rows_by_edge(owners, edges)
        assert len(shares) == edges
        assert sorted(np.concatenate(shares)) == list(range(rows))
        assert all((np.diff(share) > 0).all() for share in shares)
    assert np.bincount(topped, minlength=edges).min() >= min(3, rows // edges)


def test_extreme_skew_with_a_class_of_11_rows_leaves_no_edge_empty():
    classes = np.repeat([0, 1, 2], [60_000, 40_000, 11])
    owners = partitions.ensure_min_rows(
        partitions.dirichlet(classes, 100, 0.01, rng()), 100, 23, rng()
    )
    held = holdings(owners, classes, 100)
    assert held.sum(axis=0).tolist() == [60_000, 40_000, 11]
    assert held.sum(axis=1).min() == 23
    assert held.max() > 10_000


def test_a_smaller_alpha_skews_labels_and_quantity_skews_only_sizes():
    classes = np.repeat([0, 1, 2, 3], 5000)

    def purity(owners):
        return holdings(owners, classes, 8).max(axis=1).sum() / len(classes)

    assert purity(partitions.dirichlet(classes, 8, 0.05, rng())) > 0.7
    assert purity(partitions.dirichlet(classes, 8, 1000, rng())) < 0.3
    by_quantity = partitions.quantity(len(classes), 8, 0.5, rng())
    assert purity(by_quantity) < 0.3
    assert np.bincount(by_quantity).max() > 5 * np.bincount(by_quantity).min()


def test_each_edge_holds_exactly_k_classes():
    classes = np.repeat(np.arange(5), 100)
    owners = partitions.few_classes(classes, 7, 2, rng())
    assert (np.count_nonzero(holdings(owners, classes, 7), axis=1) == 2).all()
    with pytest.raises(InputError, match="cannot hold all 5"):
        partitions.few_classes(classes, 2, 2, rng())


def test_time_and_group_partitions_keep_their_units_whole():
    assert partitions.by_time(np.array([5.0, 1, 9, 2, 7, 3]), 3).tolist() == [
        1,
        0,
        2,
        0,
        2,
        1,
    ]
    assert partitions.by_group(np.array([7, 7, 7, 4, 4, 9]), 2).tolist() == [0, 0, 0, 1, 1, 1]
