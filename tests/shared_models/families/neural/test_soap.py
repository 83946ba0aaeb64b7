import numpy as np

from shared_models.families.neural.soap import soap_direction

STEPS = 150


def test_it_solves_an_ill_conditioned_problem_far_faster_than_adam():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(20, 20)))[0]
    inputs = rng.normal(size=(500, 20)) * np.logspace(0, -2, 20) @ rotation
    outputs = inputs @ rng.normal(size=(20, 8))

    def final_loss(shape, learning_rate):
        weights, state = np.zeros((20, 8)), {}
        for step in range(1, STEPS + 1):
            gradient = inputs.T @ (inputs @ weights - outputs) / len(inputs)
            direction = soap_direction(gradient.reshape(shape), state, step).reshape(20, 8)
            weights -= learning_rate * (1 - step / STEPS) * direction
        return np.mean((inputs @ weights - outputs) ** 2)

    # A vector gets plain Adam. Each has the best of these rates.
    soap, adam = (
        min(final_loss(shape, rate) for rate in (0.03, 0.1, 0.3, 1)) for shape in [(20, 8), -1]
    )
    assert soap < adam / 10


def test_rows_and_columns_without_a_gradient_do_not_move():
    rng, state = np.random.default_rng(0), {}
    has_gradient = np.outer([1, 0, 1, 1, 0, 1], [1, 1, 0, 1]).astype(bool)
    for step in range(1, 12):
        gradient = np.float32(rng.normal(size=(6, 4)) * has_gradient)
        np.testing.assert_equal(soap_direction(gradient, state, step) != 0, has_gradient)
