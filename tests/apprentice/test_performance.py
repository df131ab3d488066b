import numpy as np
import pytest

from stlc.apprentice.performance import advantage, graph, weights


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([[1, 1, -1]], [0.47, 0.47, 0.06]),  # as in the paper's figures
        ([[1, 0], [0.5, 0.6]], [0.73, 0.27]),
        ([[1, 0.98, 0.96]], [1 / 3] * 3),
        ([[1, -1], [-1, 1]], [0.5, 0.5]),
    ],
)
def test_weights(scores, expected):
    assert weights(graph(np.array(scores, float))) == pytest.approx(expected, abs=0.005)


def test_an_ancestor_counts_through_a_chain():
    assert weights(np.eye(3, k=1)) == pytest.approx(np.exp([3, 2, 1]) / np.exp([3, 2, 1]).sum())


def test_the_graph_has_no_cycle_and_improving_a_task_never_lowers_the_advantage():
    rng = np.random.default_rng(0)
    for _ in range(300):
        tasks = rng.integers(1, 6)
        scores = rng.uniform(-0.15, 0.15, (10, tasks))
        assert not np.linalg.matrix_power(graph(scores), tasks).any()
        assert (advantage(scores + 0.1 * np.eye(tasks)[0]) > advantage(scores)).all()
