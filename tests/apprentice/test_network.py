import io
from dataclasses import replace

import numpy as np
import pytest

from stlc.ir.expr import evaluate, variables
from stlc.solvers.networks.network import Network


@pytest.fixture
def fitted():
    rng = np.random.default_rng(0)
    x = rng.uniform([1e6, -1e-3, 7], [1e6 + 2, 1e-3, 7], (500, 3))
    y = np.stack([np.sin(2 * (x[:, 0] - 1e6)), 50 + 1e4 * x[:, 1]], 1)
    return Network.random(x, y, (16, 16), rng).fit(x, y, rng, steps=600), x, y


def test_it_fits_whatever_the_units(fitted):
    network, x, y = fitted
    assert ((network(x) - y).std(0) < 0.1 * y.std(0)).all()


def test_expressions_agree_with_arrays(fitted):
    network, x, _ = fitted
    features, weights = variables("state", 3), variables("weight", len(network.weights))
    values = dict(zip([*features, *weights], [*x.T, *network.weights]))
    for outputs in (network.expressions(features), network.expressions(features, weights)):
        assert np.transpose(evaluate(outputs, values)) == pytest.approx(network(x))


def test_the_gradient_matches_finite_differences(fitted):
    network, x, y = fitted
    nudge = 1e-7 * np.random.default_rng(1).normal(size=len(network.weights))
    up, down = (replace(network, weights=network.weights + way * nudge)(x) for way in (1, -1))
    higher, lower = ((((outputs - 2 * y) / network.scale) ** 2).sum(1).mean() / 2 for outputs in (up, down))
    gradient = network.gradient(
        (x - network.center) / network.spread, (2 * y - network.offset) / network.scale
    )
    assert gradient @ nudge == pytest.approx((higher - lower) / 2, rel=1e-4)


def test_it_is_stored_without_pickles_and_damage_is_refused(fitted):
    network, x, _ = fitted
    np.savez(file := io.BytesIO(), allow_pickle=False, **network.arrays())
    stored = dict(np.load(io.BytesIO(file.getvalue())))
    assert (Network.from_arrays(stored)(x) == network(x)).all()
    for damage in ({"network.format": np.array(2)}, {"network.weights": network.weights[1:]}):
        with pytest.raises(ValueError, match="not a network"):
            Network.from_arrays(stored | damage)
