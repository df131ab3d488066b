"""Many comparisons of one shape run as a loop, and give what they would one by one."""

import numpy as np
import pytest

import stlc

RNG = np.random.default_rng(0)
CORNERS = RNG.uniform(0, 20, (150, 2)).round(2)
HEAD = f"signal p[2] param boxes = {np.hstack([CORNERS, CORNERS + 1]).tolist()} "
INSIDE = "b[0] <= p[0] <= b[2] and b[1] <= p[1] <= b[3]"
T = np.arange(200) / 10
P = np.c_[T, 0.7 * T + np.sin(T)]
DEPTHS = np.minimum(P[:, None] - CORNERS, CORNERS + 1 - P[:, None]).min(axis=2)  # [sample, box]
DISTANCES = np.linalg.norm(P[:, None] - CORNERS, axis=2)


@pytest.mark.parametrize(
    ("task", "values"),
    [
        (f"always all(not ({INSIDE}) for b in boxes)", -DEPTHS),
        (f"always not any({INSIDE} for b in boxes)", -DEPTHS),
        (f"all(always not ({INSIDE}) for b in boxes)", -DEPTHS),
        (f"always (any({INSIDE} for b in boxes) implies false)", -DEPTHS),
        ("always min(norm(p - b[0:2]) for b in boxes) >= 0.4", DISTANCES - 0.4),
    ],
)
def test_a_log_and_a_stream_among_many_obstacles(task, values):
    spec = stlc.parse(f"{HEAD} task {task}")
    found = spec.check({"t": T, "p": P}).tasks["task1"]
    sample, box = np.unravel_index(values.argmin(), values.shape)
    assert (found.verdict, found.robustness, found.time) == (
        "violated",
        pytest.approx(values.min()),
        T[sample],
    )
    assert "min(" in task or any(f"boxes[{box}]" in each.comparison for each in found.evidence)
    failing = values.min(axis=1) < 0
    assert [start for start, _ in found.intervals] == T[np.diff(failing, prepend=False) & failing].tolist()

    monitor, verdicts = spec.monitor(), []
    for t, p in zip(T, P):
        monitor.update(t, {"p": p})
        verdicts.append(monitor.verdict)
    assert verdicts.index("violated") == failing.argmax()


def test_a_gap_and_new_params_reach_the_loop():
    spec = stlc.parse(f"{HEAD} param room = 30 task always all(norm(p - b[0:2]) <= room for b in boxes)")
    holed = np.where(T[:, None] == 5, np.nan, P)
    found = spec.check({"t": T, "p": holed}, params={"room": 40}).tasks["task1"]
    assert (found.verdict, found.robustness) == ("inconclusive", pytest.approx(40 - DISTANCES.max()))
    assert "has no value at t = 5" in found.unknown
