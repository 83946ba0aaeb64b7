import numpy as np

from shared_models.networks.blocks import Block
from shared_models.networks.imbalance import resample


def block_of(targets):
    """Each row's numbers lie within 1 of ten times its class, and its category is its class."""
    targets = np.array(targets)
    noise = np.random.default_rng(0).random((*targets.shape, 3))
    return Block((10 * targets[..., None] + noise).astype(np.float32), targets[..., None], targets)


def resampled(block):
    result = resample(block, np.bincount(block.targets.ravel()), np.random.default_rng(0))
    assert (result.numeric // 10 == result.targets[..., None]).all()
    assert (result.codes[..., 0] == result.targets).all()
    return result


def distinct_rows(block, target):
    return len(np.unique(block.numeric[block.targets == target], axis=0))


def test_classes_meet_at_their_mean_size_through_new_rows():
    result = resampled(block_of([[0]] * 269 + [[1]] * 30 + [[2]]))
    assert np.bincount(result.targets.ravel()).tolist() == [100, 100, 20]
    assert [distinct_rows(result, target) for target in range(3)] == [100, 100, 1]


def test_in_windows_a_synthetic_row_only_replaces_a_row_of_its_class():
    pattern = [0, 1, 0, 1, 0]
    block = block_of([[0] * 5] * 95 + [pattern] * 5)
    result = resampled(block)
    with_attack = result.targets[result.targets.any(axis=1)]
    assert (with_attack == pattern).all()
    assert len(with_attack) > 5
    assert len(result.targets) - len(with_attack) < 95
    assert distinct_rows(result, 1) > distinct_rows(block, 1)
