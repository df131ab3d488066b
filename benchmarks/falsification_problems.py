"""Systems that can only be run, and requirements that some input violates.

The transmission (Hoxha, Abbas and Fainekos, 2014) and the chasing cars (Hu, Lygeros and Sastry, 2000) are
from the ARCH-COMP falsification benchmark, with its requirements. They are rewritten here and are not its
Simulink files. The transmission has smooth curves in the place of its engine's and converter's tables, so
counts are not ARCH-COMP's.
"""

import math

import numba
import numpy as np


@numba.njit
def _transmission(throttles, brakes):
    step, ratios = 0.01, (2.393, 1.45, 1.0, 0.677)
    rpm, wheel, gear, waited = 1000.0, 0.0, 0, 0.0
    rows = np.zeros((3001, 3))
    for k in range(3001):
        place = k * (len(throttles) - 1) // 3000
        throttle, speed = throttles[place], wheel * 2 * math.pi * 60 / 5280
        rows[k] = speed, rpm, gear + 1.0
        eagerness = min(max((throttle - 25) / 65, 0), 1)
        up = (10 + 30 * eagerness, 30 + 40 * eagerness, 50 + 50 * eagerness, 1e6)[gear]
        down = (0.0, 5 + 25 * max(eagerness - 0.4, 0) / 0.6, 20 + 30 * eagerness, 35 + 45 * eagerness)[gear]
        waited = waited + step if speed > up or speed < down else 0.0
        if waited > 0.08:
            gear, waited = gear + (1 if speed > up else -1), 0.0
        most = 334 - (
            67 * ((3200 - rpm) / 2400) ** 2 if rpm < 3200 else 59 * (max(rpm - 3700, 0) / 1100) ** 2
        )
        least = -32 - 0.0105 * rpm
        opening = 1 - math.exp(-((throttle / (46 * (1 - math.exp(-rpm / 1700)))) ** 1.8))
        slip = wheel * 3.23 * ratios[gear] / rpm
        impeller = (rpm / (136 + 108 * min(slip / 0.94, 1.15) ** 12)) ** 2
        torque = impeller * max(2.23 - 1.42 * slip, 1) * ratios[gear] * 3.23
        rpm = min(max(rpm + step * (least + opening * (most - least) - impeller) / 0.022, 600), 6000)
        wheel = max(wheel + step * (torque - brakes[place] - 40 - 0.02 * speed**2) / 12.094, 0)
    return rows


def transmission(inputs, params):
    speed, rpm, gear = _transmission(inputs["throttle"], inputs["brake"]).T
    return {"t": np.arange(3001) * 0.01, "speed": speed, "rpm": rpm, "gear": gear}


@numba.njit
def _cars(throttles, brakes):
    step, chasing, keeping, braking = 0.01, 0, 1, 2
    y, v, modes, rows = np.arange(5) * 10.0, np.zeros(5), np.full(5, chasing), np.zeros((1001, 5))
    for k in range(10001):
        if k % 10 == 0:
            rows[k // 10] = y
        place = k * (len(throttles) - 1) // 10000
        for car in range(4, 0, -1):
            gap, mode = y[car] - y[car - 1], modes[car]
            if (mode == keeping and gap >= 15) or (mode == braking and gap >= 20):
                modes[car] = chasing
            elif mode == chasing and gap <= 10:
                modes[car] = keeping
            elif mode == keeping and gap <= 5:
                modes[car] = braking
            y[car] += step * v[car] * (1 if modes[car] == keeping else -1)
            v[car] += step * (1.0, 0.0, -v[car])[modes[car]]
        y[0] -= step * v[0]
        v[0] += step * (throttles[place] - brakes[place] * v[0])
    return rows


def cars(inputs, params):
    return {"t": np.arange(1001) * 0.1, "y": _cars(inputs["throttle"], inputs["brake"])}


def integrated(rates, start, horizon, names):
    """A simulator from `rates(x, u, params)`, by 1,000 steps of the midpoint rule."""
    rates = numba.njit(rates)

    @numba.njit
    def run(x, inputs, values):
        rows, step = np.zeros((1001, len(x))), horizon / 1000
        for k in range(1001):
            rows[k], u = x, inputs[k * (len(inputs) - 1) // 1000]
            x = x + step * np.array(rates(x + step / 2 * np.array(rates(x, u, values)), u, values))
        return rows

    def simulate(inputs, params):
        held = np.column_stack([*inputs.values()]) if inputs else np.zeros((2, 0))
        rows = run(np.array(start(params), float), held, np.array([*params.values()], float))
        return {"t": np.linspace(0, horizon, 1001)} | dict(zip(names.split(), rows.T))

    return simulate


def _crane(x, u, p):
    push = u[0] - 0.5 * x[3]
    return x[1], -9.81 / p[0] * math.sin(x[0]) - 0.08 * x[1] - push / p[0] * math.cos(x[0]), x[3], push


def _tanks(x, u, p):
    flow = 0.5 * math.copysign(abs(x[0] - x[1]) ** 0.5, x[0] - x[1])
    pump = min(max(0.4 + 0.8 * (1 - x[1]) + x[2], 0), 1.2)
    return pump - flow, flow - u[0] * max(x[1], 0) ** 0.5, 0.25 * (1 - x[1])


def _following(x, u, p):
    wanted = min(max(0.25 * (x[0] - 5 - 1.2 * x[1]) + 0.6 * (x[2] - x[1]), -3.5), 2)
    ahead = u[0] if (x[2] > 0 or u[0] > 0) and (x[2] < 32 or u[0] < 0) else 0.0
    return x[2] - x[1], x[3] if x[1] > 0 or x[3] > 0 else 0.0, ahead, (wanted - x[3]) / p[0]


def _oscillator(x, u, p):
    return x[1], p[0] * (1 - x[0] ** 2) * x[1] - p[1] * x[0]


AT = """horizon 30 step 1  input throttle  input brake  limit 0 <= throttle <= 100 and 0 <= brake <= 325
signal speed  signal rpm  signal gear  task """
CC = """horizon 100 step 5  input throttle  input brake  limit 0 <= throttle <= 1 and 0 <= brake <= 1
signal y[5]  let first = y[1] - y[0]  let last = y[4] - y[3]  task """
CALM = "always[0, 30] rpm < 3000 implies "
PROBLEMS = {
    "AT1": (AT + "always[0, 20] speed < 120", transmission),
    "AT2": (AT + "always[0, 10] rpm < 4750", transmission),
    "AT6a": (AT + CALM + "always[0, 4] speed < 35", transmission),
    "AT6b": (AT + CALM + "always[0, 8] speed < 50", transmission),
    "AT6c": (AT + CALM + "always[0, 20] speed < 65", transmission),
    "CC1": (CC + "always[0, 100] last <= 40", cars),
    "CC2": (CC + "always[0, 70] eventually[0, 30] last >= 15", cars),
    "CC3": (CC + "always[0, 80] (always[0, 20] first <= 20 or eventually[0, 20] last >= 40)", cars),
    "CC4": (CC + "always[0, 65] eventually[0, 30] always[0, 5] last >= 8", cars),
    "CC5": (
        CC + "always[0, 72] eventually[0, 8] (always[0, 5] first >= 9 implies always[5, 20] last >= 9)",
        cars,
    ),
    "CCx": (CC + "all(always[0, 50] y[i + 1] - y[i] > 7.5 for i in range(4))", cars),
    "crane": (
        """horizon 20 step 0.5  param rope = 4 in [3, 5]  input push  limit abs(push) <= 1
        signal angle  signal rate  task always abs(angle) <= 0.75""",
        integrated(_crane, lambda _: [0, 0, 0, 0], 20, "angle rate"),
    ),
    "tanks": (
        """horizon 60 step 2  input valve  limit 0.2 <= valve <= 0.6
        signal upper  signal lower  task always abs(lower - 1) <= 0.75""",
        integrated(_tanks, lambda _: [1.64, 1, 0], 60, "upper lower"),
    ),
    "cruise": (
        """horizon 30 step 1  param lag = 0.4 in [0.2, 0.6]  input lead  limit -4 <= lead <= 2
        signal gap  signal speed  task always gap >= 0""",
        integrated(_following, lambda _: [23, 15, 15, 0], 30, "gap speed"),
    ),
    "oscillator": (
        """horizon 10 step 0.1  param mu = 1 in [0.5, 2]  param k = 1 in [0.5, 2]
        param x0 = 0 in [-2, 2]  param v0 = 1 in [-2, 2]  signal x  signal v
        task always[7, 7.5] not (1 <= x <= 1.2 and 3.6 <= v <= 4.2)""",
        integrated(_oscillator, lambda p: [p["x0"], p["v0"]], 10, "x v"),
    ),
}
