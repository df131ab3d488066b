"""`policy(t, x)` as a controller meets it: off the plan, off the clock, with delays, and from a file."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import stlc
from stlc.control.tracking import policy_for
from stlc.planning.run import Run

CURFEW = """horizon 10 step 0.1 state level = 5 input pump
limit 0 <= pump <= 1  limit 4 <= t <= 6 implies pump == 0
dynamics { level' = 2 * pump - 0.5 } task always level >= 4 minimize integral(pump^2)"""
ZONE = """horizon 16 step 0.1 state x = 0 input v limit abs(v) <= 2  limit 4 <= x <= 6 implies abs(v) <= 0.3
dynamics { x' = v } task eventually x >= 10 minimize integral(v^2)"""
BAND = """horizon 8 step 0.1 state room = 19.5 input heat limit 0 <= heat <= 1  limit heat == 0 or heat >= 0.3
dynamics { room' = 0.3 * (5 - room) + 8 * heat }
task always[1, 8] 20 <= room <= 23 margin 0.2 minimize integral(heat)"""
RATE = """horizon 10 step 0.1 state x = 0 state v = 0 input a
limit abs(a) <= 1  limit abs(a - prev(a)) <= 0.1
dynamics { x' = v  v' = a } task always[9, 10] abs(x - 5) <= 0.2 minimize integral(a^2)"""
DELAY = """horizon 6 step 0.05 state x = 0 state v = 0 input a
limit abs(a) <= 3 dynamics {{ x' = v  v' = {} }}
task always[5, 6] abs(x - 2) <= 0.1 margin 0.05 minimize integral(a^2)"""
SUPPLY = """horizon 10 step 0.1 signal avail hold state x = 0 input u limit 0 <= u <= avail
dynamics { x' = u }
task always[9.5, 10] x >= 3 margin 0.1 minimize integral(u^2)"""
DIP = {"t": [0, 2.03, 2.06], "avail": [1, 0.1, 1]}


@cache
def solved(text):
    return stlc.parse(text).solve(first=text is BAND, data=DIP if text is SUPPLY else None)


def double_integrator(policy, times, start=(0.0, 0.0)):
    """The inputs and the end of a loop that is called at these times, and holds each input until the next."""
    (x, v), inputs = start, []
    for t, span in zip(times, np.diff(times)):
        (a,) = policy(t, [x, v])
        x, v = x + span * v + span**2 / 2 * a, v + span * a
        inputs.append(a)
    return np.array(inputs), x


@pytest.mark.parametrize(
    ("text", "is_kept"),
    [
        (CURFEW, lambda t, x, u: 0 <= u <= 1 and (u == 0 or not 4 <= t <= 6)),
        (ZONE, lambda t, x, u: abs(u) <= (0.3 if 4 <= x <= 6 else 2)),
        (BAND, lambda t, x, u: u == 0 or 0.3 <= u <= 1),
        (SUPPLY, lambda t, x, u: 0 <= u <= (0.1 if 2 <= t < 2.1 else 1)),
    ],
    ids=["curfew", "zone", "band", "supply"],
)
def test_off_the_plan_and_between_samples_the_limits_hold(text, is_kept, tmp_path):
    solution, rng = solved(text), np.random.default_rng(0)
    times, states = solution.trajectory["t"], solution.states[:, 0]
    assert solution.status == "satisfied"
    for policy in (solution.policy, stlc.load_solution(solution.save(tmp_path)).policy):
        along = [policy(t, [x]) for t, x in zip(times[:-1], states)]
        assert along == pytest.approx(solution.inputs[:-1], abs=1e-7)
        for t in [*times, *rng.uniform(0, times[-1], 2000)]:
            x = np.interp(t, times, states) + rng.normal(0, 0.5)
            assert is_kept(t, x, *policy(t, [x])), (t, x)


def test_jitter_changes_nothing():
    policy, rng = solved(RATE).policy, np.random.default_rng(0)
    states = solved(RATE).states[:-1] + rng.normal(0, 0.3, (100, 2))
    on_time = [policy(0.1 * k, x) for k, x in enumerate(states)]
    jittered = [policy(0.1 * k + rng.choice([-1e-3, 1e-3]), x) for k, x in enumerate(states)]
    assert np.array_equal(on_time, jittered)
    assert np.abs(np.diff(on_time, axis=0)).max() == pytest.approx(0.1)


@pytest.mark.parametrize("clock", ["wild", "fast", "stalling"])
def test_a_rate_limit_holds_from_call_to_call_on_any_clock(clock):
    rng, samples = np.random.default_rng(0), np.arange(101) * 0.1
    times = {
        "wild": samples + np.append(0, rng.uniform(-0.04, 0.04, 100)),
        "fast": np.arange(1001) * 0.01,
        "stalling": np.delete(samples, [5, 20, 21, 22, 23, 24, 60]),
    }[clock]
    inputs, end = double_integrator(solved(RATE).policy, times, start=(0.3, 0.1))
    assert np.abs(np.diff(inputs)).max() <= 0.1 and end == pytest.approx(solved(RATE).states[-1, 0], abs=0.06)
    if clock == "fast":
        assert np.abs(inputs[10:] - inputs[:-10]).max() <= 0.1


def test_a_bad_state_or_a_late_time_raises_and_leaves_the_memory_alone():
    solution = solved(RATE)
    policy = solution.policy
    before = policy(1.0, solution.states[10] - 5)
    for state in ([np.nan, 0], [0, np.inf], [-np.inf, 0]):
        with pytest.raises(stlc.StlcError, match="finite states"):
            policy(1.1, state)
    assert policy(1.1, solution.states[11] - 5) == pytest.approx(before + 0.1)
    assert np.isfinite(policy(10.1, solution.states[-1])).all()
    for t in (10.11, 1e300):
        with pytest.raises(stlc.StlcError, match="planned up to t = 10"):
            policy(t, solution.states[-1])
    for t, state in ((np.nan, [0, 0]), ("soon", [0, 0]), (0, [0]), (0, None), (0, np.zeros((2, 2, 2)))):
        with pytest.raises(stlc.StlcError, match="the policy takes"):
            policy(t, state)


def test_each_row_of_a_batch_and_each_copy_has_its_own_memory():
    solution = solved(RATE)
    states = solution.states[:20, None] + np.random.default_rng(0).normal(0, 0.3, (20, 11, 2))
    together = [solution.policy(0.1 * k, rows) for k, rows in enumerate(states)]
    loops = [solution.policy.copy() for _ in range(11)]
    apart = [[loop(0.1 * k, x) for loop, x in zip(loops, rows)] for k, rows in enumerate(states)]
    assert np.array_equal(together, apart)
    loops[0].reset()
    assert loops[0](5.0, solution.states[50]) == pytest.approx(solution.inputs[50])


@pytest.mark.parametrize("rate", ["prev(a)", "prev(prev(prev(a)))", "a + 4 * (prev(x) - x) - prev(v)"])
def test_feedback_works_through_delays(rate):
    mission = stlc.parse(DELAY.format(rate))
    solution = mission.solve()
    along = [solution.policy(0.05 * k, x) for k, x in enumerate(solution.states[:-1])]
    assert along == pytest.approx(solution.inputs[:-1], abs=1e-9)
    assert mission.simulate(solution, 200, ranges={"x": (-0.2, 0.2), "v": (-0.2, 0.2)}).success_rate == 1


def test_a_delay_gets_the_feedback_of_an_explicit_delay_state():
    head = "horizon 30 step 1 state x = 0 input a limit abs(a) <= 3 task always[20, 30] abs(x - 2) <= 0.1 "
    mission = stlc.parse(head + "dynamics { next x = 1.2 * x + prev(a) } minimize integral(a^2)")
    policy, x, late = mission.solve().policy, 0.0, None
    planned = mission.solve().states[:, 0]
    for k in range(10):
        (a,) = policy(k, [x])
        x, late = 1.2 * x + (a if late is None else late) + 0.1 * (k == 4), a
    assert x == pytest.approx(planned[10], abs=0.015)  # the push at k = 4 would have grown to 0.25


def evaluate_stored(arrays, t, x, memory):
    """The inputs and the next step's memory, by docs/formats.md alone."""
    dt, table = arrays["dt"], arrays["table"]
    column = table[:, min(int(t / dt + 0.08), table.shape[1] - 1)]
    leaves = {"state": [*x, *memory], "table": column, "time": [t]}
    if "signal_times" in arrays:
        leaves["signal"] = arrays["signal_values"][:, arrays["signal_times"].searchsorted(t, "right") - 1]
    functions = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
    values = []
    for operator, places, number in zip(arrays["operators"], arrays["arguments"], arrays["numbers"]):
        given = [values[place] for place in places if place >= 0]
        if operator == "const":
            values.append(number)
        elif operator in leaves:
            values.append(leaves[operator][int(number)])
        elif operator == "select":
            values.append(given[2] if given[0] < given[1] else given[3])
        else:
            with np.errstate(all="ignore"):
                values.append(getattr(np, functions.get(operator, operator))(*given))
    return np.array(values)[arrays["input_nodes"]], np.array(values)[arrays["memory_nodes"]]


@pytest.mark.parametrize(("text", "format"), [(BAND, 1), (RATE, 1), (CURFEW, 1), (SUPPLY, 2)], ids=range(4))
def test_another_program_can_evaluate_the_stored_operations(text, format, tmp_path):
    solution, rng = solved(text), np.random.default_rng(0)
    arrays = dict(np.load(solution.save(tmp_path) / "policy.npz"))
    assert arrays["format"] == format
    memory, copy = arrays["planned_memory"][0], pickle.loads(pickle.dumps(solution.policy))
    for t, x in zip(
        solution.trajectory["t"][:60], solution.states + rng.normal(0, 0.3, solution.states.shape)
    ):
        inputs, memory = evaluate_stored(arrays, t, x, memory)
        assert inputs == solution.policy(t, x) == copy(t, x)


def test_a_policy_of_0_1_behaves_as_it_did_and_gains_the_clock_and_the_errors():
    solution = stlc.load_solution(Path(__file__).parents[1] / "fixtures" / "solution-1-memory")
    states = solution.states[:8, 0] + [0, -0.3, -0.3, -0.3, -0.3, 0.4, 0.4, 0]
    as_it_was = [0.55, 0.65, 0.75, 0.85, 0.75, 0.65, 0.55, 0.55]
    for jitter in (0, -0.002, 0.002):
        inputs = [solution.policy(0.25 * k + jitter, [x])[0] for k, x in enumerate(states)]
        assert inputs == pytest.approx(as_it_was, abs=1e-6)
    with pytest.raises(stlc.StlcError, match="planned up to t = 2"):
        solution.policy(2.3, [1.0])
    assert stlc.parse(solution.source.text).simulate(solution, 4).success_rate == 1


def test_new_params_and_plans_reuse_a_policys_operations():
    mission = stlc.parse("param top = 1 " + RATE.replace("abs(a) <= 1", "abs(a) <= top"))
    policies = []
    for top in (1, 0.25):
        run = Run(mission.instance({"top": top}))
        policies.append(policy_for(run.instance, run.confirm(np.full((100, 1), 0.2))))
    assert policies[0].graph is policies[1].graph
    assert [policy(0, [-9, 0])[0] for policy in policies] == [1, 0.25]


def test_a_teams_policy_holds_only_each_agents_own_gains():
    text = """horizon 2 step 0.1 state p = zeros(40, 2) state v = zeros(40, 2) input a[40, 2]
    limit all(norm(each) <= 1 for each in a) dynamics { p' = v  v' = a } task always p[0][0] <= 9"""
    run = Run(stlc.parse(text).instance())
    policy = policy_for(run.instance, run.confirm(np.zeros((20, 80))))
    assert len(policy.table) == 1 + 80 + 2 * 160 + 2 * 80  # the time, the plan, and two gains an input
    pushed = policy(0.5, np.eye(160)[7] * 0.01)
    assert np.flatnonzero(pushed).tolist() == [7] and pushed[7] < 0
