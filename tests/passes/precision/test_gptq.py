import numpy as np
import pytest
from fuser.passes.common.layers import Layer
from fuser.passes.precision.integer.gptq import Levels, round_weights
from fuser.passes.precision.integer.kernels import QuantizedWeights

from tests.support import normal

WEIGHTS = normal(1, 48, 64)


def correlated(seed):
    return (normal(1, 2000, 8, seed=seed) @ normal(8, 64) + 0.1 * normal(1, 2000, 64, seed=seed + 1)).astype(
        np.float32
    )


@pytest.mark.parametrize("levels", [Levels.symmetric(WEIGHTS, 64), Levels.asymmetric(WEIGHTS, 16, 2)])
def test_correlated_inputs_make_up_for_each_others_errors(levels):
    def error(inputs):
        integers = round_weights(WEIGHTS, levels, inputs, centred=False)
        parts = integers.reshape(*levels.scale.shape, -1)
        assert (parts.min(-1) >= levels.low).all() and (parts.max(-1) <= levels.high).all()
        return np.linalg.norm(correlated(7) @ (WEIGHTS - levels.weights(integers)).swapaxes(1, 2))

    assert error(correlated(1)) < 0.4 * error(None)


def test_four_bits_hold_zero_and_reach_both_ends():
    weights = np.float32([[[0, 3, 9, 15], [-15, -2, 0, -1], [0, 0, 0, 0]]])
    levels = Levels.asymmetric(weights, 16, 1)
    rounded = levels.weights(levels.nearest(weights))
    assert np.abs(rounded - weights).max() <= 0.5 and not rounded[weights == 0].any()


@pytest.mark.parametrize("rough", [True, False])
def test_the_bias_makes_up_for_the_mean_error_of_a_conv(rough):
    patches = 5 + normal(500, 64, 1)
    found = QuantizedWeights.of(Layer("Conv", None, WEIGHTS[0, ..., None]), np.ones(64), 7, patches, rough)
    errors = patches[..., 0] @ (found.weights[..., 0] * found.scale[:, None] - WEIGHTS[0]).T
    assert np.abs(errors.mean(0)).max() > 1 and np.abs((errors + found.bias).mean(0)).max() < 1e-3


def test_a_conv_is_fitted_to_its_patches():
    def error(rough):
        found = QuantizedWeights.of(
            Layer("Conv", None, WEIGHTS[0, ..., None]), np.ones(64), 64, correlated(1)[0, ..., None], rough
        )
        return np.linalg.norm(correlated(7) @ (found.weights[..., 0] * found.scale[:, None] - WEIGHTS[0]).T)

    assert error(rough=False) < 0.4 * error(rough=True)
