import numpy as np
import pytest
from scipy import stats

from simulations.comparison.significance import estimate, holm, mcnemar, paired_t_test


def test_the_interval_is_students():
    assert estimate([1, 2, 3]) == pytest.approx((2, 4.3027 / 3**0.5), rel=1e-4)
    assert estimate([None, 5]) == (5, None)
    assert estimate([None]) is None


def test_the_t_test_is_paired():
    first, second = np.array([0.5, 0.7, 0.9]), np.array([0.49, 0.68, 0.88])
    assert paired_t_test(list(first - second)) == pytest.approx(stats.ttest_rel(first, second)[1])
    assert [paired_t_test(d) for d in ([0.1], [0.1, 0.1], [0, 0])] == [None, None, 1]


def test_holms_correction_steps_down_and_never_falls():
    assert holm([0.01, 0.04, None, 0.03, 0.005]) == pytest.approx([0.03, 0.06, None, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1]


def test_mcnemar_counts_only_the_rows_on_which_two_models_differ():
    first = np.packbits([1] * 9 + [0] + [1] * 50 + [0] * 7).tobytes()
    second = np.packbits([0] * 9 + [1] + [1] * 50 + [0] * 7).tobytes()
    assert mcnemar(first, second) == pytest.approx((9, 1, 2 * 11 / 2**10))
    assert mcnemar(first, first) == (0, 0, 1)
